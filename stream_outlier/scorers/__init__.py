"""Scorers say how strange each event is for its key."""
