"""Incidents turn verdicts into one message for one fault."""
