"""The Python functions. Each command is a thin layer over the one of the same name."""
