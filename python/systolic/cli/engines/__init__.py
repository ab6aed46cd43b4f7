"""Engine files on the command line: exporting a pipeline's models, and describing a file."""
