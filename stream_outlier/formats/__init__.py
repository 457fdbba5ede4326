"""Formats decode chunks of bytes into tables."""
