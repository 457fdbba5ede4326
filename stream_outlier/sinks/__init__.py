"""Sinks deliver records."""
