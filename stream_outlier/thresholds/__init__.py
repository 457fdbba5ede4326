"""Thresholds turn scores into verdicts."""
