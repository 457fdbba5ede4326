"""Sources read raw chunks from files, pipes and brokers."""
