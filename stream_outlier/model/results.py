"""What the core gives back for one input. Records are built only when they are asked for."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Rejection
from stream_outlier.model.records import (
    AnomalyRecord,
    FeatureRecord,
    IncidentRecord,
    ScoreRecord,
    rfc3339_many,
)


def _no_row(row: int) -> Any:
    raise IndexError(row)


@dataclass
class Results:
    """One entry in each array for every row that reached the scorer."""

    first_seq: int = 0
    scores: Floats = field(default_factory=lambda: np.empty(0))
    """NaN during warm-up."""
    cutoffs: Floats = field(default_factory=lambda: np.empty(0))
    """The score above which each row was an anomaly."""
    anomalous: Bools = field(default_factory=lambda: np.empty(0, np.bool_))
    times: Ints | None = None
    key_codes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Each row's key, as an index into `keys`."""
    keys: Sequence[dict[str, str]] = ()
    explain: Callable[[int], list[FeatureRecord]] = _no_row
    """A row's features, largest share first."""
    event: Callable[[int], dict[str, Any]] = _no_row
    """A row's input record."""
    labels: Floats | None = None
    """One for an anomaly, zero for a normal event, NaN for unknown."""
    late_labels: Mapping[int, float] = field(default_factory=dict)
    """The labels that came for earlier events, by `seq`."""
    unmatched_labels: int = 0
    """How many late labels found no event waiting."""
    bands: Callable[[], Floats] = lambda: np.empty((3, 0, 0))
    """The value, and the low and high end of its usual range, of each row and column, in the
    user's units."""
    incidents: Sequence[IncidentRecord] = ()
    """The incidents that fired or resolved, in the order in which they did."""
    rejected: Sequence[Rejection] = ()
    blanks: Mapping[str, int] = field(default_factory=dict)
    """How many values of each feature were filled in."""
    evicted: int = 0
    """How many keys were forgotten to stay within the memory budget."""
    read: int = 0
    """How many input rows were taken in. Only aggregation makes that differ from `len`."""
    filtered: int = 0
    """How many input rows `where` left out."""
    positions: Callable[[], Ints] = lambda: np.empty(0, np.int64)
    """Where each row stood among the input rows that were not rejected. Windows have none."""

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


def join(first_seq: int, parts: Sequence[Results]) -> Results:
    """The results of consecutive inputs as one."""
    if len(parts) == 1:
        return parts[0]
    scored = [part for part in parts if len(part)]
    whole = _join_rows(scored) if len(scored) > 1 else scored[0] if scored else Results(first_seq)
    return replace(
        whole,
        incidents=[incident for part in parts for incident in part.incidents],
        rejected=[rejection for part in parts for rejection in part.rejected],
        blanks=sum((Counter(part.blanks) for part in parts), Counter()),
        late_labels={seq: label for part in parts for seq, label in part.late_labels.items()},
        unmatched_labels=sum(part.unmatched_labels for part in parts),
        evicted=sum(part.evicted for part in parts),
        read=sum(part.read for part in parts),
        filtered=sum(part.filtered for part in parts),
    )


def _join_rows(parts: Sequence[Results]) -> Results:
    starts = list(accumulate(map(len, parts), initial=0))

    def owner(row: int) -> tuple[Results, int]:
        index = bisect_right(starts, row) - 1
        return parts[index], row - starts[index]

    def explain(row: int) -> list[FeatureRecord]:
        part, row = owner(row)
        return part.explain(row)

    def event(row: int) -> dict[str, Any]:
        part, row = owner(row)
        return part.event(row)

    def column(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    keys, key_codes = parts[0].keys, column("key_codes")
    if any(part.keys is not keys for part in parts):
        keys = []
        for part, start in zip(parts, starts, strict=False):
            used, codes = np.unique(part.key_codes, return_inverse=True)
            key_codes[start : start + len(part)] = codes + len(keys)
            keys += [part.keys[code] for code in used.tolist()]
    return Results(
        parts[0].first_seq,
        column("scores"),
        column("cutoffs"),
        column("anomalous"),
        column("times"),
        key_codes,
        keys,
        explain,
        event,
        column("labels"),
        bands=lambda: np.concatenate([part.bands() for part in parts], axis=1),
    )
