"""Incident tracking, which turns anomalies, silence and stuck values into one alert a fault."""
