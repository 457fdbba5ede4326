"""The `shift` scorer beside the views, for the features that keep to one level."""

import math

import numpy as np

from stream_outlier.batch import Batch, Bools, Floats, Ints, Structs
from stream_outlier.kernels.jit import kernel
from stream_outlier.scorers.base import WARM_UP, Scored
from stream_outlier.scorers.parts.feature_stats import VALUES_TO_BE_READY
from stream_outlier.scorers.shift import ShiftScorer


def add_small_shifts(
    shift: ShiftScorer, sigmas: float, batch: Batch, steady: Bools, scored: Scored, learn: bool
) -> None:
    """Add the anomalies of `shift` to `scored`.

    A feature that is not steady is hidden from it, and learned afresh afterwards. Otherwise each
    morning would be a shift, and so would the end of a long fault.
    """
    values, start = np.where(steady, batch.values, np.nan), 0
    found = Scored.blank(*values.shape, explain=len(scored.attributions) > 0)
    while start < len(batch):
        features = shift.arrays["features"]
        end = _forget_unsteady(features, batch.slots, values, steady, start, learn)
        part = Scored._make(array[start:end] for array in found)
        shift.run(Batch(values[start:end], batch.slots[start:end]), part, True, learn)
        start = end
    _take_higher(scored, found, sigmas)


@kernel
def _forget_unsteady(
    features: Structs, slots: Ints, values: Floats, steady: Bools, start: int, learn: bool
) -> int:
    """Forget the features that are unsteady at `start`. Returns the next row where one may be."""
    learning = {(-1, -1)}
    for row in range(start, len(slots) if learn else start):
        for column in range(values.shape[1]):
            feature = features[slots[row], column]
            if steady[row, column]:
                if not (feature.seen or math.isnan(values[row, column])):
                    learning.add((slots[row], column))
            elif feature.seen or (slots[row], column) in learning:
                if row > start:
                    return row
                feature.seen, feature.ready, feature.side, feature.settling = 0, False, 0, 0
                feature.extra_warm_up = WARM_UP - VALUES_TO_BE_READY
    return len(slots)


@kernel
def _take_higher(scored: Scored, other: Scored, unit: float) -> None:
    """Merge the anomalies of another scorer, whose cut-off is `unit`, feature by feature."""
    for row in range(len(scored.scores)):
        if math.isnan(scored.scores[row]) or not other.scores[row] > unit:
            continue
        scored.scores[row] = max(scored.scores[row], other.scores[row] / unit)
        for column in range(scored.attributions.shape[1] if len(scored.attributions) else 0):
            own, theirs = scored.attributions[row, column], other.attributions[row, column]
            theirs.share /= unit * unit
            if theirs.share > max(own.share, 1.0):
                theirs.displaced = own.displaced
                scored.attributions[row, column] = theirs
