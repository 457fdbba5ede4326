"""Training: pipelines learn from history before they score anything."""

from collections.abc import Callable, Sequence
from pathlib import Path

from stream_outlier.batch import Table
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.errors import StreamOutlierError
from stream_outlier.runtime.inputs import Progress, read_tables
from stream_outlier.runtime.totals import RunSummary

Split = Callable[[Table], tuple[Table, int]]
"""Gives the rows to learn here, and how many of the others are learned elsewhere."""


def learn_file(
    pipelines: Sequence[Pipeline],
    path: Path,
    *,
    should_stop: Callable[[], bool] = lambda: False,
    progress: Progress | None = None,
    split: Split | None = None,
) -> RunSummary | None:
    """Train each pipeline on a file. Returns the first one's totals, or None if stopped early."""
    summary, elsewhere = RunSummary(), 0
    for table in read_tables([path], pipelines[0].config, pipelines[0].fields, progress):
        own, others = split(table) if split else (table, 0)
        elsewhere += others
        results = [pipeline.train(own) for pipeline in pipelines]
        summary.add(results[0])
        if should_stop():
            return None
    if not summary.events and not elsewhere:
        raise StreamOutlierError(f"{path}: no row was usable, so nothing was learned")
    return summary
