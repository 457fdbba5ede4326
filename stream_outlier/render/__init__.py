"""Records as text: JSON lines, sentences and Prometheus labels."""
