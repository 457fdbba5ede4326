"""The parts of `Pipeline`. Like it, they do no I/O and read no clock."""
