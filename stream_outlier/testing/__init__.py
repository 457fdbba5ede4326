"""Checks that a scorer or threshold keeps the invariants, for this package's tests and others'."""

from stream_outlier.testing.checks import check_scorer, check_threshold, checks_for

__all__ = ["check_scorer", "check_threshold", "checks_for"]
