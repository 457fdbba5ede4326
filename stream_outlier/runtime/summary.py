"""The former name of RunSummary, which tests/stored_state/cluster.py imports."""

from stream_outlier.runtime.totals import RunSummary

Summary = RunSummary
