"""Circular quantities, such as a compass direction: the step that `wraps` adds to a feature."""

import math
from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Floats, Ints, Structs
from stream_outlier.features.transforms.base import RowContext, Transform, Transformed
from stream_outlier.kernels.jit import kernel

_KEY = np.dtype([("centre", "f8"), ("spread", "f8"), ("last", "f8"), ("seen", "i8")])
_MEMORY = 128
_SPREADS_FOLLOWED = 2.0
_LEAST_FOLLOWED = 0.01
"""Of a turn, so that a direction that has never varied can still move."""
_JUMP = 0.25


class Bearing(Transform):
    """The signed angle from a key's prevailing direction, which is a Huber-clipped moving mean.

    The angle is unwrapped while it moves by less than a quarter of a turn, so the circle has no
    seam, even opposite the prevailing direction. After a jump it is the shorter way round.
    """

    def __init__(self, period: float) -> None:
        super().__init__()
        self._period = period
        self.per_key("keys", _KEY)

    def apply(self, values: Floats, rows: RowContext, learn: bool) -> Transformed:
        turns = _run(values, rows.slots, self.arrays["keys"], self._period, learn)
        angles = turns * self._period
        # The way back leads to the side of the seam that the value is on, which keeps the order.
        return Transformed(angles, lambda levels, at: values[at] + (levels - angles[at]))


def on_circle(ends: Sequence[float], start: float, period: float) -> list[float]:
    """An arc within one turn from `start`. If it spans the seam, its first end is the larger."""
    if ends[1] - ends[0] >= period:
        return [start, start + period]
    return [end if 0 <= end - start <= period else start + (end - start) % period for end in ends]


@kernel
def _run(values: Floats, slots: Ints, keys: Structs, period: float, learn: bool) -> Floats:
    """Each value's angle, in turns."""
    angles = np.full(len(values), np.nan)
    for row, value in enumerate(values):
        if math.isnan(value):
            continue
        key, turn = keys[slots[row]], value % period / period
        if not key.seen:
            key.centre = turn
        angle = turn - key.centre
        unwrapped = angle - np.rint(angle - key.last)
        angle = unwrapped if abs(unwrapped - key.last) < _JUMP else angle - np.rint(angle)
        angles[row] = key.last = angle
        if learn:
            key.seen = min(key.seen + 1, _MEMORY)
            most = max(_SPREADS_FOLLOWED * key.spread, _LEAST_FOLLOWED)
            pull = min(max(angle, -most), most) if key.seen == _MEMORY else angle
            key.centre = (key.centre + pull / key.seen) % 1.0
            key.spread += (abs(pull) - key.spread) / key.seen
    return angles
