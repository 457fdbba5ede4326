"""What the core gives back for one input. Records are built only when they are asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Rejection
from stream_outlier.records import (
    AnomalyRecord,
    FeatureRecord,
    IncidentRecord,
    ScoreRecord,
    rfc3339_many,
)


def _no_row(row: int) -> Any:
    raise IndexError(row)


def _empty(dtype: type) -> Any:
    return field(default_factory=lambda: np.empty(0, dtype))


@dataclass(frozen=True)
class Results:
    """One entry in each array for every row that reached the scorer."""

    first_seq: int = 0
    scores: Floats = _empty(np.float64)
    """NaN during warm-up."""
    cutoffs: Floats = _empty(np.float64)
    """The score above which each row was an anomaly."""
    anomalous: Bools = _empty(np.bool_)
    times: Ints | None = None
    key_codes: Ints = _empty(np.int64)
    """Each row's key, as an index into `keys`."""
    keys: Sequence[dict[str, str]] = ()
    explain: Callable[[int], list[FeatureRecord]] = _no_row
    """A row's features, largest share first."""
    event: Callable[[int], dict[str, Any]] = _no_row
    """A row's input record."""
    incidents: Sequence[IncidentRecord] = ()
    """The incidents that fired or resolved, in the order in which they did."""
    rejected: Sequence[Rejection] = ()
    blanks: Mapping[str, int] = field(default_factory=dict)
    """How many values of each feature were filled in."""
    evicted: int = 0
    """How many keys were forgotten to stay within the memory budget."""

    def __len__(self) -> int:
        return len(self.scores)

    def score_records(self) -> list[ScoreRecord]:
        return self._score_records(np.arange(len(self)))

    @cached_property
    def anomalies(self) -> list[AnomalyRecord]:
        rows = np.flatnonzero(self.anomalous)
        return [
            {**record, "event": self.event(row), "features": self.explain(row)}
            for row, record in zip(rows.tolist(), self._score_records(rows), strict=True)
        ]

    def _score_records(self, rows: Ints) -> list[ScoreRecord]:
        times = [None] * len(rows) if self.times is None else rfc3339_many(self.times[rows])
        return [
            {
                "seq": seq,
                "time": time,
                "key": self.keys[code],
                "score": score if score == score else None,
                "anomaly": anomaly,
            }
            for seq, time, code, score, anomaly in zip(
                (rows + self.first_seq).tolist(),
                times,
                self.key_codes[rows].tolist(),
                self.scores[rows].tolist(),
                self.anomalous[rows].tolist(),
                strict=True,
            )
        ]
