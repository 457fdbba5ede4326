"""Offline analysis of finite input: backtest, tuning, the report and config inference."""
