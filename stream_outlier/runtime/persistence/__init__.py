"""The state folder: checkpoints and the write-ahead journal."""
