"""Tumbling windows of event time."""
