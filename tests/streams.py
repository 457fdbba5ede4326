"""Run arrays through the whole core, and compare what comes out."""

import numpy as np

from stream_outlier.batch import SECOND, Rejection, Table, Text
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.model.results import InputReport, Results, ScoredRows

START = 1_700_000_000 * SECOND

CORE_SCORERS = {
    "gaussian": {"type": "gaussian"},
    "gaussian-full": {"type": "gaussian", "covariance": "full"},
    "knn": {"type": "knn"},
    "lof": {"type": "lof"},
    "mahalanobis": {"type": "mahalanobis"},
}


class _Origin:
    def event(self, row):
        return {}

    def reject(self, row, reason, cause):
        return Rejection(reason, f"row {row}", cause, b"")


def as_matrix(values):
    return np.asarray(values, float).reshape(len(values), -1)


def table_of(values, keys=None, times=None, labels=None):
    """Columns f0, f1, ... with the key `k`, the label `y`, and times in seconds from START."""
    numbers = {f"f{index}": column.copy() for index, column in enumerate(as_matrix(values).T)}
    texts = {}
    if keys is not None:
        names, codes = np.unique(keys, return_inverse=True)
        texts["k"] = Text(codes, [str(name) for name in names])
    if labels is not None:
        texts["y"] = Text(np.asarray(labels, np.int64), ["no", "yes"])
    if times is not None:
        times = START + (np.asarray(times) * SECOND).astype(np.int64)
    return Table(len(values), numbers, texts, times, _Origin())


def pipeline_for(width, **sections):
    features = [f"f{index}" for index in range(width)]
    return Pipeline(Config.model_validate({"features": features, **sections}))


def run(values, **sections):
    values = as_matrix(values)
    return pipeline_for(values.shape[1], **sections).process_table(table_of(values))


def flagged(results):
    return np.flatnonzero(results.anomalous).tolist()


def openings(results, kind="anomaly"):
    return [
        incident["seq"]
        for incident in results.incidents
        if incident["status"] == "firing" and incident["kind"] == kind
    ]


def join(parts):
    """The rows, incidents, rejections and counts of consecutive results, as one."""
    report = InputReport(
        incidents=[incident for part in parts for incident in part.incidents],
        rejected=[rejection for part in parts for rejection in part.rejected],
        evicted=sum(part.evicted for part in parts),
        read=sum(part.read for part in parts),
        filtered=sum(part.filtered for part in parts),
    )
    # The empty part has even a lone one joined, which leaves its own report behind.
    return Results.of(0, [ScoredRows(), *parts], report)
