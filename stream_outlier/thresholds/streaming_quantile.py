"""Find, in bounded memory, the level that a stream of scores exceeds as often as it is allowed to.

Each score comes with an allowance: the chance with which it may be an alarm. A calibrator keeps the
largest scores of its last two generations. Generations double in length, so the unsteady scores of
a young model are soon forgotten, until one spans five alarms. The level is a rank among those
scores or, while less than one alarm has been allowed, a fitted tail.

Alarms are learned like any score, since discarding them would make the level drift low. Only two
things are left out: runs of gross scores, and rare scores that stand clear of the tail.
"""

import numpy as np

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.learning_gate import RESTRAINT_FIELDS, skip_update
from stream_outlier.thresholds.pareto_tail import (
    Top,
    count_outliers,
    extrapolate,
    insert,
    interpolate,
)

CALIBRATOR_FIELDS = [
    ("level", "f8"),  # the cut-off by the scores alone
    ("base", "f8"),  # where the tail starts
    ("ceiling", "f8"),  # about the most that normal scores reach
    ("steps", "f8"),  # the cut-off is at least so many of the data's steps above the base
    ("suspect", "f8"),  # a gross score that is waiting to be learned
    ("waiting", "i8"),
    ("seen", "i8"),
    ("refit_at", "i8"),
    ("counts", "i8", 2),  # scores in both generations, and in the latest
    ("allowed", "f8", 2),
    ("dropped", "i8", 2),  # outliers that are no longer listed
    ("sizes", "i8", 2),
    *RESTRAINT_FIELDS,
]
LARGEST_ALLOWANCE = 0.25

_BOTH, _LATEST = 0, 1
_KEPT = 48
TOPS_SHAPE = (2, _KEPT)
_OUTLIERS_KEPT = 8
_FEWEST_SCORES = 16
_FIRST_GENERATION = 256
_GROSS = 0.25
_CALM = 0.05
"""The pressure that is left six ordinary scores after a lone gross one."""
_PATIENCE = 1_000
_MOST_ANOMALOUS = 0.03
"""Whatever is more common than this is normal, however far out."""
_LARGEST_SCORE = 1e38


@inlined
def cutoff_of(head: Struct, step: float) -> float:
    if head.seen < _FEWEST_SCORES:
        return np.inf
    # Half a step keeps a score that merely ties with the level below the cut-off.
    return float(max(head.level + step / 2, head.base + head.steps * step))


@inlined
def learn_unless_faulty(
    head: Struct, tops: Top, score: float, cutoff: float, step: float, allowance: float
) -> None:
    usual = max(cutoff, head.ceiling)
    gross = score > usual + _GROSS * abs(usual)
    if skip_update(head, gross, min(3 * head.seen + 100, _PATIENCE)):
        head.waiting = False
        return
    if head.accepting:
        _start_over(head)
    elif gross:
        head.suspect = max(head.suspect, score) if head.waiting else score
        head.waiting = True
    # Only the next few scores can tell whether a gross one is alone or the start of a fault.
    if head.waiting and head.pressure >= _CALM:
        return
    if head.waiting:
        head.waiting = False
        learn(head, tops, head.suspect, step, allowance)
    learn(head, tops, score, step, allowance)


@inlined
def learn(head: Struct, tops: Top, score: float, step: float, allowance: float) -> None:
    head.seen += 1
    for part in (_BOTH, _LATEST):
        head.counts[part] += 1
        head.allowed[part] += allowance
    listed = head.sizes[_LATEST] < _KEPT or score > tops[_LATEST, _KEPT - 1]
    if listed or head.seen >= head.refit_at or _is_complete(head):
        _list(head, tops, score, step)


@inlined
def _is_complete(head: Struct) -> bool:
    count = head.counts[_LATEST]
    # Short generations take more alarms, as far as the lists can rank them.
    enough = head.allowed[_LATEST] >= (5 if count >= 1_000 else 12)
    return bool(enough or count >= max(head.seen - count, _FIRST_GENERATION))


@inlined
def _start_over(head: Struct) -> None:
    """Scores that stay gross for this long are the new normal, and the old ones say nothing."""
    head.seen = head.refit_at = head.accepting = head.waiting = 0
    head.pressure = 0.0
    for part in (_BOTH, _LATEST):
        head.counts[part] = head.dropped[part] = head.sizes[part] = 0
        head.allowed[part] = 0.0


@lean
def _list(head: Struct, tops: Top, score: float, step: float) -> None:
    listed = np.float32(min(max(score, -_LARGEST_SCORE), _LARGEST_SCORE))
    changed = head.sizes[_BOTH] < _KEPT or listed > tops[_BOTH, _KEPT - 1]
    for part in (_BOTH, _LATEST):
        head.sizes[part] = insert(tops[part], head.sizes[part], listed)
    if _is_complete(head):
        for index in range(_KEPT):
            tops[_BOTH, index] = tops[_LATEST, index]
        for totals in (head.counts, head.dropped, head.sizes):
            totals[_BOTH], totals[_LATEST] = totals[_LATEST], 0
        head.allowed[_BOTH], head.allowed[_LATEST] = head.allowed[_LATEST], 0.0
    elif not changed and head.seen < head.refit_at:
        return
    head.refit_at = head.seen + head.counts[_BOTH] // 16 + 1
    if head.seen >= _FEWEST_SCORES:
        _fit(head, tops, step)


@inlined
def _fit(head: Struct, tops: Top, step: float) -> None:
    count, top = head.counts[_BOTH], tops[_BOTH]
    in_tail = max(count // 4, 8) + 1
    outliers = count_outliers(top, head.sizes[_BOTH], in_tail, step)
    if outliers + head.dropped[_BOTH] > _MOST_ANOMALOUS * count + 3:
        outliers = 0
    elif outliers > _OUTLIERS_KEPT:
        _drop_largest(head, tops)
        outliers -= 1
    tail = top[outliers : head.sizes[_BOTH]]
    expected = max(head.allowed[_BOTH] * (count + 1) / count, 1e-12)
    if expected >= 1:
        head.level, head.steps = interpolate(tail, expected), 2.0
    else:
        tail = tail[:in_tail]
        head.level, reach = extrapolate(tail, expected, count)
        head.steps = max(0.7 * reach, 2.0)
    head.base, head.ceiling = tail[-1], tail[1] if expected >= 2 else head.level


@inlined
def _drop_largest(head: Struct, tops: Top) -> None:
    """Keep outliers from crowding out the tail. Those that stay are the evidence for the gap."""
    largest = tops[_BOTH, 0]
    for part in (_BOTH, _LATEST):
        if head.sizes[part] and tops[part, 0] == largest:
            head.dropped[part] += 1
            if head.sizes[part] < _KEPT:
                head.sizes[part] -= 1
            # A full list keeps its last entry twice, as no smaller score may take the free place.
            for index in range(1, _KEPT):
                tops[part, index - 1] = tops[part, index]
