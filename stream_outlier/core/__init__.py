"""`Pipeline` and its parts, which turn tables and ticks into results and do no I/O."""
