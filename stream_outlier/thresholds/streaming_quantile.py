"""A streaming estimate of a high quantile, by order statistics and peaks over threshold.

Each score comes with an allowance: the chance with which it may be an alarm. A calibrator keeps the
largest scores of its last two generations. Generations double in length, so the unsteady scores of
a young model are soon forgotten, until one spans five alarms. The quantile is a rank among
those scores or, while less than one alarm has been allowed, a fitted generalised Pareto tail.

Alarms are learned like any score, since discarding them would bias the quantile low. Only two
things are left out: runs of extreme scores, and rare scores that stand clear of the tail.
"""

from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Struct, Structs
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.learning_gate import GATE_FIELDS, GATE_RENAMES, skip_update
from stream_outlier.thresholds.pareto_tail import (
    Top,
    count_outliers,
    extrapolate,
    insert,
    interpolate,
)

CALIBRATOR_FIELDS = [
    ("quantile", "f8"),  # the cut-off by the scores alone
    ("base", "f8"),  # where the tail starts
    ("ceiling", "f8"),  # about the most that normal scores reach
    ("steps", "f8"),  # the cut-off is at least so many of the data's steps above the base
    ("suspect", "f8"),  # an extreme score that is waiting to be learned
    ("waiting", "i8"),
    ("seen", "i8"),
    ("refit_at", "i8"),
    ("counts", "i8", 2),  # scores in both generations, and in the latest
    ("allowed", "f8", 2),
    ("dropped", "i8", 2),  # outliers that are no longer listed
    ("sizes", "i8", 2),
    *GATE_FIELDS,
]
CALIBRATOR_RENAMES = {"level": "quantile"} | GATE_RENAMES
LARGEST_ALLOWANCE = 0.25

_BOTH, _LATEST = 0, 1
_KEPT = 48
TOPS_SHAPE = (2, _KEPT)
_OUTLIERS_KEPT = 8
_FEWEST_SCORES = 16
_FIRST_GENERATION = 256
_EXTREME = 0.25
_CALM = 0.05
"""The outlier rate that is left six ordinary scores after a lone extreme one."""
_MAX_FROZEN = 1_000
_MOST_ANOMALOUS = 0.03
"""Whatever is more common than this is normal, however far out."""
_LARGEST_SCORE = 1e38


class Calibrators(NamedTuple):
    """Some calibrators: each one's CALIBRATOR_FIELDS, and its largest scores."""

    keys: Structs
    tops: Top


@inlined
def cutoff_of(calibrator: Struct, step: float) -> float:
    if calibrator.seen < _FEWEST_SCORES:
        return np.inf
    # Half a step keeps a score that merely ties with the level below the cut-off.
    return float(max(calibrator.quantile + step / 2, calibrator.base + calibrator.steps * step))


@inlined
def learn_unless_faulty(
    calibrator: Struct, tops: Top, score: float, cutoff: float, step: float, allowance: float
) -> None:
    usual = max(cutoff, calibrator.ceiling)
    extreme = score > usual + _EXTREME * abs(usual)
    if skip_update(calibrator, extreme, min(3 * calibrator.seen + 100, _MAX_FROZEN)):
        calibrator.waiting = False
        return
    if calibrator.readapting:
        _start_over(calibrator)
    elif extreme:
        calibrator.suspect = max(calibrator.suspect, score) if calibrator.waiting else score
        calibrator.waiting = True
    # Only the next few scores can tell whether an extreme one is alone or the start of a fault.
    if calibrator.waiting and calibrator.outlier_rate >= _CALM:
        return
    if calibrator.waiting:
        calibrator.waiting = False
        learn(calibrator, tops, calibrator.suspect, step, allowance)
    learn(calibrator, tops, score, step, allowance)


@inlined
def learn(calibrator: Struct, tops: Top, score: float, step: float, allowance: float) -> None:
    calibrator.seen += 1
    for part in (_BOTH, _LATEST):
        calibrator.counts[part] += 1
        calibrator.allowed[part] += allowance
    listed = calibrator.sizes[_LATEST] < _KEPT or score > tops[_LATEST, _KEPT - 1]
    if listed or calibrator.seen >= calibrator.refit_at or _is_complete(calibrator):
        _list(calibrator, tops, score, step)


@inlined
def _is_complete(calibrator: Struct) -> bool:
    count = calibrator.counts[_LATEST]
    # Short generations take more alarms, as far as the lists can rank them.
    enough = calibrator.allowed[_LATEST] >= (5 if count >= 1_000 else 12)
    return bool(enough or count >= max(calibrator.seen - count, _FIRST_GENERATION))


@inlined
def _start_over(calibrator: Struct) -> None:
    """Forget all scores, once extreme ones have lasted long enough to be the new normal."""
    calibrator.seen = calibrator.refit_at = calibrator.readapting = calibrator.waiting = 0
    calibrator.outlier_rate = 0.0
    for part in (_BOTH, _LATEST):
        calibrator.counts[part] = calibrator.dropped[part] = calibrator.sizes[part] = 0
        calibrator.allowed[part] = 0.0


@lean
def _list(calibrator: Struct, tops: Top, score: float, step: float) -> None:
    listed = np.float32(min(max(score, -_LARGEST_SCORE), _LARGEST_SCORE))
    changed = calibrator.sizes[_BOTH] < _KEPT or listed > tops[_BOTH, _KEPT - 1]
    for part in (_BOTH, _LATEST):
        calibrator.sizes[part] = insert(tops[part], calibrator.sizes[part], listed)
    if _is_complete(calibrator):
        for index in range(_KEPT):
            tops[_BOTH, index] = tops[_LATEST, index]
        for totals in (calibrator.counts, calibrator.dropped, calibrator.sizes):
            totals[_BOTH], totals[_LATEST] = totals[_LATEST], 0
        calibrator.allowed[_BOTH], calibrator.allowed[_LATEST] = calibrator.allowed[_LATEST], 0.0
    elif not changed and calibrator.seen < calibrator.refit_at:
        return
    calibrator.refit_at = calibrator.seen + calibrator.counts[_BOTH] // 16 + 1
    if calibrator.seen >= _FEWEST_SCORES:
        _fit(calibrator, tops, step)


@inlined
def _fit(calibrator: Struct, tops: Top, step: float) -> None:
    count, top = calibrator.counts[_BOTH], tops[_BOTH]
    in_tail = max(count // 4, 8) + 1
    outliers = count_outliers(top, calibrator.sizes[_BOTH], in_tail, step)
    if outliers + calibrator.dropped[_BOTH] > _MOST_ANOMALOUS * count + 3:
        outliers = 0
    elif outliers > _OUTLIERS_KEPT:
        _drop_largest(calibrator, tops)
        outliers -= 1
    tail = top[outliers : calibrator.sizes[_BOTH]]
    expected = max(calibrator.allowed[_BOTH] * (count + 1) / count, 1e-12)
    if expected >= 1:
        calibrator.quantile, calibrator.steps = interpolate(tail, expected), 2.0
    else:
        tail = tail[:in_tail]
        calibrator.quantile, reach = extrapolate(tail, expected, count)
        calibrator.steps = max(0.7 * reach, 2.0)
    calibrator.base = tail[-1]
    calibrator.ceiling = tail[1] if expected >= 2 else calibrator.quantile


@inlined
def _drop_largest(calibrator: Struct, tops: Top) -> None:
    """Unlist the largest outlier, so that outliers do not crowd out the tail."""
    largest = tops[_BOTH, 0]
    for part in (_BOTH, _LATEST):
        if calibrator.sizes[part] and tops[part, 0] == largest:
            calibrator.dropped[part] += 1
            if calibrator.sizes[part] < _KEPT:
                calibrator.sizes[part] -= 1
            # A full list keeps its last entry twice, as no smaller score may take the free place.
            for index in range(1, _KEPT):
                tops[part, index - 1] = tops[part, index]
