"""The search for a better cut-off and scorer options."""
