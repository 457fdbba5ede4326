"""Replays of finite input: backtests, tuning and the report."""
