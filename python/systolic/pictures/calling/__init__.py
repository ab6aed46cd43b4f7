"""Turns one request into calls of a loaded pipeline, and undoes whatever those calls needed changed."""
