"""Everything that a running process needs around the pure core."""
