"""What sources and sinks share to reach a server: its options, its client, and its secrets."""
