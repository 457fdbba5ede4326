"""Stuck-value detection: a run of one value that is far longer than the feature's earlier runs."""

import numpy as np

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import inlined

REPEATS = np.dtype(
    [("value", "f8"), ("run", "i4"), ("longest", "i4"), ("changes", "i4"), ("repeats", "i4")]
)
"""One feature of one key: its value, how often that has repeated, and the runs before it."""

_SHORTEST_RUN = 30
_TIMES_LONGEST = 4
_FEWEST_CHANGES = 50
_MEMORY = 8_192
_LONGEST_COUNTED = 1 << 28


@inlined
def _frozen_run(feature: Struct) -> int:
    """The run at which a feature is frozen. One that repeats more than it changes never is."""
    if feature.changes < max(_FEWEST_CHANGES, feature.repeats):
        return _LONGEST_COUNTED + 1
    return int(max(_SHORTEST_RUN, _TIMES_LONGEST * feature.longest))


@inlined
def is_frozen(feature: Struct) -> bool:
    return bool(feature.run >= _SHORTEST_RUN and feature.run >= _frozen_run(feature))


@inlined
def learn_value(feature: Struct, value: float) -> bool:
    """Take a feature's next value, and say whether it is frozen. A blank changes nothing."""
    if value == feature.value:
        feature.run = min(feature.run + 1, _LONGEST_COUNTED)
    elif value == value:
        if feature.run:
            # A freeze was reported as a fault, so it takes about three to count as usual.
            usual = feature.longest + feature.run // 10 if is_frozen(feature) else feature.run
            feature.longest = max(feature.longest, usual)
            feature.repeats += min(feature.run, _SHORTEST_RUN)
            feature.run = 0
        feature.value = value
        feature.changes += 1
        if feature.changes == _MEMORY:
            feature.changes //= 2
            feature.repeats //= 2
            feature.longest -= feature.longest // 4
    return is_frozen(feature)
