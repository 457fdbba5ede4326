"""Streaming anomaly detection: raw events in; few, explained alerts out."""
