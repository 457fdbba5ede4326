"""What every scorer knows of each feature: its centre, its spread and its smallest step."""

import math
from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Column, Floats, Struct, Structs
from stream_outlier.kernels.jit import inlined
from stream_outlier.kernels.learning_gate import RESTRAINT_FIELDS

HEAD = np.dtype([("count", "i8"), ("resolution", "f8"), *RESTRAINT_FIELDS], align=True)
"""What a scorer keeps for a key as a whole."""
SCALE_FIELDS = [
    ("centre", "f8"),
    ("spread", "f8"),  # never below the grain, and zero only for a feature that is all zeros
    ("grain", "f8"),  # the smallest difference that means anything
    ("step", "f8"),  # the smallest change between two values in a row
    ("last", "f8"),
    ("seen", "i8"),
    ("changes", "i2"),  # counted up to _SETTLED
    ("signed", "?"),  # it has been negative
    ("ready", "?"),  # it has been seen often enough to be judged
]
RULE = np.dtype([("ignored_from", "f8"), ("ignored_to", "f8")])

LARGEST_SIGMAS = 1e150
"""Its square can still be summed."""
VALUES_TO_BE_READY = 10
GROSS_SIGMAS = 5.0
EXPECTED_SIGMAS = 3.0
LONGEST_MEMORY = 1_000.0
"""What patience goes by, for a scorer whose memory has no end."""

_LARGEST_VALUE = 1e300
_SHARE_OF_MAGNITUDE = 0.01
_SMALLEST_GRAIN = 1e-300
_ROUNDING_ERROR = 1e-15
# One excursion and the way back are two changes, and say nothing of a flat feature's step.
_SETTLED = 3


def rules_of(columns: Sequence[Column]) -> Structs:
    """For each feature, the open interval of deviations from its centre that the user ignores."""
    intervals = [
        (
            -np.inf if column.direction == "high" else -column.min_deviation,
            np.inf if column.direction == "low" else column.min_deviation,
        )
        for column in columns
    ]
    return np.array(intervals, RULE)


@inlined
def reading_of(value: float) -> float:
    """NaN for whatever is not finite."""
    return min(max(value, -_LARGEST_VALUE), _LARGEST_VALUE) if math.isfinite(value) else np.nan


@inlined
def read_row(values: Floats, row: int, event: Floats) -> int:
    """Copy a row's readings. Returns the number of real values."""
    present = 0
    for column in range(len(event)):
        event[column] = reading_of(values[row, column])
        present += not math.isnan(event[column])
    return present


@inlined
def observe(feature: Struct, value: float, warm: bool) -> bool:
    """Count a value and watch for a smaller step. Returns whether the grain has changed."""
    previous, feature.last = feature.last, value
    feature.seen += 1
    feature.signed |= value < 0
    if feature.seen == 1:
        feature.step = np.inf
        feature.grain = _SHARE_OF_MAGNITUDE * abs(value)
        return True
    change = abs(value - previous)
    if change >= feature.step and feature.changes >= _SETTLED:
        return False
    return _note_change(feature, change, value, warm)


@inlined
def _note_change(feature: Struct, change: float, value: float, warm: bool) -> bool:
    if change <= max(_ROUNDING_ERROR * abs(value), _SMALLEST_GRAIN):
        return False
    feature.step = min(feature.step, change)
    feature.changes = min(feature.changes + 1, _SETTLED) if warm else _SETTLED
    if feature.changes == _SETTLED:
        feature.grain = feature.step
    elif feature.grain > 0:
        feature.grain = min(feature.grain, feature.step)
    else:
        feature.grain = _SHARE_OF_MAGNITUDE * feature.step
    return True


@inlined
def has_varied(feature: Struct) -> bool:
    return bool(feature.changes >= _SETTLED)


@inlined
def spread_for(feature: Struct, value: float) -> float:
    """A feature that has only been zero has no scale at all, so the value lends its own."""
    if feature.spread > 0:
        return float(feature.spread)
    return max(_SHARE_OF_MAGNITUDE * abs(value), _SMALLEST_GRAIN)


@inlined
def sigmas_of(feature: Struct, value: float) -> float:
    sigmas: float = (value - feature.centre) / spread_for(feature, value)
    return min(max(sigmas, -LARGEST_SIGMAS), LARGEST_SIGMAS)


@inlined
def is_known(feature: Struct, value: float) -> bool:
    return bool(feature.ready) and not math.isnan(value)


@inlined
def is_ignored(feature: Struct, rule: Struct, value: float) -> bool:
    return bool(rule.ignored_from < value - feature.centre < rule.ignored_to)


@inlined
def patience_of(learned: int, memory: float) -> float:
    """How long a fault is held back: less by a model that knows little, or forgets quickly."""
    return min(2.0 * learned, 0.6 * memory)


@inlined
def finest_grain(features: Structs) -> float:
    """The smallest step of any feature, in its spreads."""
    finest = 1.0
    for feature in features:
        if feature.ready and feature.grain > 0:
            finest = min(finest, feature.grain / feature.spread)
    return finest


@inlined
def attribute(attribution: Struct, feature: Struct, share: float) -> None:
    """Explain a feature by itself. A scorer that knows more narrows the joint range afterwards."""
    margin = EXPECTED_SIGMAS * feature.spread
    low = feature.centre - margin
    attribution.share, attribution.view = share, 0
    attribution.low = attribution.joint_low = low if feature.signed else max(low, 0.0)
    attribution.high = attribution.joint_high = feature.centre + margin


@inlined
def account_for_view(attribution: Struct, view: int, level: float, low: float, high: float) -> None:
    attribution.view, attribution.level, attribution.joint_low, attribution.joint_high = (
        view,
        level,
        low,
        high,
    )
