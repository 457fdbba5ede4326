"""Config inference from the start of a file, for `scan` and `init`."""
