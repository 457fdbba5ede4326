"""Flag a given share of each key's normal events, whatever the scorer and the data.

Each key keeps the largest scores of its last two generations of events. Generations double in
length, so the unsteady scores of a young model are soon forgotten, until one spans five expected
alarms. The cut-off is a rank among those scores or, while there are too few, a fitted tail.

Alarms are learned like any score, since discarding them would make the cut-off drift low. Only two
things are left out: runs of gross scores, and rare scores that stand clear of the tail.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Record, Records
from stream_outlier.jit import inlined, kernel, lean
from stream_outlier.restraint import RESTRAINT_FIELDS, holds_back
from stream_outlier.thresholds.base import Threshold, ThresholdOptions
from stream_outlier.thresholds.tail import Top, count_outliers, extrapolate, insert, interpolate

_BOTH, _LATEST = 0, 1
_HEAD = np.dtype(
    [
        ("level", "f8"),  # the cut-off by the scores alone
        ("base", "f8"),  # where the tail starts
        ("steps", "f8"),  # the cut-off is at least so many of the data's steps above that
        ("seen", "i8"),
        ("refit_at", "i8"),
        ("counts", "i8", 2),  # events in both generations, and in the latest
        ("dropped", "i8", 2),  # outliers that are no longer listed
        ("sizes", "i8", 2),
        *RESTRAINT_FIELDS,
    ]
)

_KEPT = 48
_OUTLIERS_KEPT = 8
_FEWEST_SCORES = 16
_FIRST_GENERATION = 256
_GROSS = 1.25
_PATIENCE = 1_000
_MOST_ANOMALOUS = 0.03
"""Whatever is more common than this is normal, however far out."""
_LARGEST_SCORE = 1e38


class RateOptions(ThresholdOptions):
    """Flags a given share of each key's normal events."""

    type: Literal["rate"] = "rate"
    rate: float = Field(1e-4, ge=1e-12, le=0.25)
    """The share of normal events to flag."""

    def build(self, columns: Sequence[Column]) -> Threshold:
        return RateThreshold(self.rate)


class _Settings(NamedTuple):
    rate: float
    longest_generation: int


class RateThreshold(Threshold):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self._settings = _Settings(rate, int(max(5 / rate, min(1_000, 12 / rate))))
        self.per_key("heads", _HEAD)
        self.per_key("tops", np.float32, 2, _KEPT)

    def cutoffs(self, batch: Batch, scores: Floats, resolutions: Floats, learn: bool) -> Floats:
        state = (self.arrays["heads"], self.arrays["tops"])
        return _run(scores, resolutions, batch.slots, learn, self._settings, *state)


@kernel
def _run(
    scores: Floats,
    resolutions: Floats,
    slots: Ints,
    learn: bool,
    settings: _Settings,
    heads: Records,
    tops: Top,
) -> Floats:
    cutoffs = np.full(len(scores), np.inf)
    for row, slot in enumerate(slots):
        head, score, step = heads[slot], scores[row], resolutions[row]
        if math.isnan(score):
            continue
        if head.seen >= _FEWEST_SCORES:
            # Half a step keeps a score that merely ties with the cut-off below it.
            cutoffs[row] = max(head.level + step / 2, head.base + head.steps * step)
        if not learn:
            continue
        gross = score > cutoffs[row] + (_GROSS - 1) * abs(cutoffs[row])
        if holds_back(head, gross, min(3 * head.seen + 100, _PATIENCE)):
            continue
        if head.accepting:
            _start_over(head)
        head.seen += 1
        head.counts[_BOTH] += 1
        head.counts[_LATEST] += 1
        listed = head.sizes[_LATEST] < _KEPT or score > tops[slot, _LATEST, _KEPT - 1]
        if listed or head.seen >= head.refit_at:
            _learn(head, tops[slot], score, step, settings)
    return cutoffs


@inlined
def _start_over(head: Record) -> None:
    """Scores that stay gross for this long are the new normal, and the old ones say nothing."""
    head.seen = head.refit_at = head.accepting = 0
    head.pressure = 0.0
    for part in (_BOTH, _LATEST):
        head.counts[part] = head.dropped[part] = head.sizes[part] = 0


@lean
def _learn(head: Record, tops: Top, score: float, step: float, settings: _Settings) -> None:
    listed = np.float32(min(max(score, -_LARGEST_SCORE), _LARGEST_SCORE))
    changed = head.sizes[_BOTH] < _KEPT or listed > tops[_BOTH, _KEPT - 1]
    for part in (_BOTH, _LATEST):
        head.sizes[part] = insert(tops[part], head.sizes[part], listed)
    if not changed and head.seen < head.refit_at:
        return
    earlier = head.seen - head.counts[_LATEST]
    length = min(max(earlier, _FIRST_GENERATION), settings.longest_generation)
    if head.counts[_LATEST] >= length:
        for index in range(_KEPT):
            tops[_BOTH, index] = tops[_LATEST, index]
        for totals in (head.counts, head.dropped, head.sizes):
            totals[_BOTH], totals[_LATEST] = totals[_LATEST], 0
    head.refit_at = head.seen + min(head.counts[_BOTH] // 16 + 1, length - head.counts[_LATEST])
    if head.seen >= _FEWEST_SCORES:
        _fit(head, tops, step, settings.rate)


@inlined
def _fit(head: Record, tops: Top, step: float, rate: float) -> None:
    count, top = head.counts[_BOTH], tops[_BOTH]
    outliers = count_outliers(top, head.sizes[_BOTH], step)
    if outliers + head.dropped[_BOTH] > _MOST_ANOMALOUS * count + 3:
        outliers = 0
    elif outliers > _OUTLIERS_KEPT:
        _drop_largest(head, tops)
        outliers -= 1
    tail = top[outliers : head.sizes[_BOTH]]
    expected = rate * (count + 1)
    if expected >= 1:
        head.level = interpolate(tail, expected)
        head.base, head.steps = tail[-1], 2.0
    else:
        tail = tail[: max(count // 4, 8) + 1]
        head.level, reach = extrapolate(tail, expected)
        head.base, head.steps = tail[-1], max(0.7 * reach, 2.0)


@inlined
def _drop_largest(head: Record, tops: Top) -> None:
    """Keep outliers from crowding out the tail. Those that stay are the evidence for the gap."""
    largest = tops[_BOTH, 0]
    for part in (_BOTH, _LATEST):
        if head.sizes[part] and tops[part, 0] == largest:
            head.dropped[part] += 1
            # The last entry stays, twice over: no smaller score may take the place that is freed.
            for index in range(1, head.sizes[part]):
                tops[part, index - 1] = tops[part, index]
