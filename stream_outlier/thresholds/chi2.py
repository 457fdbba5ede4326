"""The textbook cut-off for a Gaussian distance.

It needs no calibration, but trusts the data to be Gaussian: on heavy tails it flags ten to a
hundred times the share that was asked.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from stream_outlier.batch import Column
from stream_outlier.options import Tuning
from stream_outlier.thresholds.base import Threshold, ThresholdOptions
from stream_outlier.thresholds.fixed import FixedThreshold


class Chi2Options(ThresholdOptions):
    """The distance that Gaussian data exceeds with a given chance."""

    needs_gaussian_distance = True

    type: Literal["chi2"] = "chi2"
    alpha: Tuning[float] = Field(1e-4, gt=0, lt=1)
    """The chance of a false alarm."""
    tests: Tuning[int] = Field(1, ge=1)
    """The number of events that share that chance (Bonferroni's correction)."""

    def build(self, columns: Sequence[Column]) -> Threshold:
        one_sided = sum(column.direction != "both" for column in columns)
        return FixedThreshold(_cutoff(self.alpha / self.tests, len(columns), one_sided))


def _cutoff(chance: float, features: int, one_sided: int) -> float:
    from scipy.special import chdtrc, chdtri

    low, high = 0.0, float(chdtri(features, chance))
    # A one-sided feature counts half of the time, which makes a mixture of chi-squares.
    ignored = np.arange(min(one_sided, features - 1) + 1)
    weights = np.array([math.comb(one_sided, count) / 2**one_sided for count in ignored.tolist()])
    for _ in range(60):
        middle = (low + high) / 2
        if weights @ chdtrc(features - ignored, middle) > chance:
            low = middle
        else:
            high = middle
    return math.sqrt(high)
