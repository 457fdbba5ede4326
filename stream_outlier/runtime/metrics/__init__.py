"""Prometheus metrics, and the server that exports them."""
