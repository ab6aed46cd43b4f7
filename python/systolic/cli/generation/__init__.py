"""The parts of `systolic generate`: its requests, the chips that serve them, and the files that it writes."""
