"""Makes pictures with Diffusers, for the command line and the server.

A `Painter` loads the model that `ModelOptions` describe, and answers each `Request` with a `Result`. Diffusers does the
work: this package chooses its classes and arguments, and refuses what it would get wrong in silence.

Importing a module of this package does not import PyTorch, so that help and mistakes are answered at once.
"""
