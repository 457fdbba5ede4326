"""Works out a config from the start of a file, for `scan` and `init`."""
