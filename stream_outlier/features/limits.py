"""Hard limits: `alert_above` and `alert_below`, which hold whatever the models have learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Ints, Structs
from stream_outlier.features.options import FeatureOptions

_CUTOFF_IN_WARM_UP = 4.0
"""It stands in until a threshold has one, and is about what `rate` learns of Gaussian scores."""
_SHARE_BESIDE_AN_ANOMALY = 0.6
"""A breach leads, but leaves the rest to what the scorer flagged, which may be a second fault."""
_LARGEST = 1e300
_RANGE_ENDS = ("low", "judged_low"), ("high", "judged_high")


class Breaches(NamedTuple):
    """The rows of a batch in which a value is beyond a limit. Each matrix has those rows only."""

    rows: Ints
    values: Floats
    """In the units that alerts show."""
    limits: Floats
    """The limit that each value has passed, or NaN."""

    @property
    def excess(self) -> Floats:
        """How far each value is beyond its limit, as a multiple of that limit, or zero."""
        with np.errstate(over="ignore"):
            excess = abs(self.values - self.limits) / _size(self.limits)
        return np.where(np.isnan(excess), 0.0, excess.clip(1 / _LARGEST, _LARGEST))

    def lift(self, scores: Floats, cutoffs: Floats) -> tuple[Floats, Floats]:
        """Copies in which these rows have a finite score above a finite cut-off."""
        scores, cutoffs, rows = scores.copy(), cutoffs.copy(), self.rows
        bars = np.where(np.isfinite(cutoffs[rows]), cutoffs[rows], _CUTOFF_IN_WARM_UP)
        with np.errstate(over="ignore"):
            lifted = (bars + _size(bars) * self.excess.max(axis=1)).clip(max=_LARGEST)
        scores[rows] = np.fmax(scores[rows], np.maximum(lifted, np.nextafter(bars, np.inf)))
        cutoffs[rows] = bars
        return scores, cutoffs

    def evidence(
        self, values: Floats, attributions: Structs, scores: Floats, cutoffs: Floats
    ) -> tuple[Floats, Structs]:
        """Copies of the scored values and their attributions that blame the breaches.

        `scores` and `cutoffs` are those from before `lift`.
        """
        rows, beyond = self.rows, ~np.isnan(self.limits)
        values, attributions, own = values.copy(), attributions.copy(), attributions[rows]
        unscored = np.isnan(scores[rows])  # Their attributions are uninitialised.
        own[unscored] = 0
        own["low"][unscored] = own["high"][unscored] = np.nan
        learned = np.where((scores[rows] > cutoffs[rows])[:, None], own["share"], 0.0)
        shares = _SHARE_BESIDE_AN_ANOMALY * _normalised(self.excess)
        shares += (1 - _SHARE_BESIDE_AN_ANOMALY) * _normalised(learned)

        # Where the scorer sees the same fault in the same units, its measure of it stays in use.
        above = self.values > self.limits
        judged = np.where(own["span"] > 0, own["smoothed"], values[rows])
        too_high = (values[rows] > own["high"]) & (judged > own["judged_high"])
        too_low = (values[rows] < own["low"]) & (judged < own["judged_low"])
        unseen = beyond & ~(np.where(above, too_high, too_low) & (values[rows] == self.values))
        own[unseen] = 0
        inner = self.limits + np.where(above, -1, 1) * _size(self.limits)
        for fields, end in zip(_RANGE_ENDS, np.sort([inner, self.limits], axis=0), strict=True):
            for field in fields:
                own[field][unseen] = end[unseen]
        own["share"] = _normalised(shares)
        values[rows], attributions[rows] = np.where(unseen, self.values, values[rows]), own
        return values, attributions


class HardLimits:
    """The limits of the scored columns, given the feature of each."""

    def __init__(self, features: Sequence[FeatureOptions]) -> None:
        self._lowest = np.array([each.alert_below for each in features], float)
        self._highest = np.array([each.alert_above for each in features], float)

    def breaches(self, shown: Floats) -> Breaches | None:
        """The breaches among values in the units that alerts show, if there are any."""
        above, below = shown > self._highest, shown < self._lowest
        rows = np.flatnonzero((above | below).any(axis=1))
        if not len(rows):
            return None
        limits = np.select([above[rows], below[rows]], [self._highest, self._lowest], np.nan)
        return Breaches(rows, shown[rows], limits)


def _size(numbers: Floats) -> Floats:
    return np.where(numbers == 0, 1.0, abs(numbers))


def _normalised(shares: Floats) -> Floats:
    totals = shares.sum(axis=1, keepdims=True)
    return np.asarray(shares / np.where(totals > 0, totals, 1.0))
