"""Flag a given share of each key's normal events, whatever the scorer and the data."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Structs
from stream_outlier.kernels.jit import lean
from stream_outlier.model.state import State
from stream_outlier.options import Tuning
from stream_outlier.thresholds.base import Threshold, ThresholdOptions
from stream_outlier.thresholds.pareto_tail import Top
from stream_outlier.thresholds.streaming_quantile import (
    CALIBRATOR_FIELDS,
    LARGEST_ALLOWANCE,
    TOPS_SHAPE,
    cutoff_of,
    learn_unless_faulty,
)


class RateOptions(ThresholdOptions):
    """Flags a given share of each key's normal events."""

    type: Literal["rate"] = "rate"
    rate: Tuning[float] = Field(1e-4, ge=1e-12, le=LARGEST_ALLOWANCE)
    """The share of normal events to flag."""

    def build(self, columns: Sequence[Column]) -> Threshold:
        return RateThreshold(self.rate)


class RateThreshold(Threshold):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self.per_key("keys", np.dtype(CALIBRATOR_FIELDS))
        self.per_key("tops", np.float32, *TOPS_SHAPE)

    def cutoffs(self, batch: Batch, scores: Floats, resolutions: Floats, learn: bool) -> Floats:
        cutoffs = np.empty(len(scores))
        _run(scores, resolutions, batch.slots, learn, self._rate, cutoffs, *self.arrays.values())
        return cutoffs

    def load(self, slots: Ints, state: State) -> None:
        super().load(slots, state)
        # If `rate` has changed, the stored scores are ranked for the new one at the next event.
        keys = self.arrays["keys"]
        allowed = keys["counts"][slots] * self._rate
        changed = ~np.isclose(keys["allowed"][slots], allowed, rtol=1e-4, atol=0).all(axis=1)
        keys["allowed"][slots[changed]], keys["refit_at"][slots[changed]] = allowed[changed], 0


@lean
def _run(
    scores: Floats,
    resolutions: Floats,
    slots: Ints,
    learn: bool,
    rate: float,
    cutoffs: Floats,
    heads: Structs,
    tops: Top,
) -> None:
    for row, slot in enumerate(slots):
        score, step = scores[row], resolutions[row]
        scored = not math.isnan(score)
        cutoffs[row] = cutoff_of(heads[slot], step) if scored else np.inf
        if scored and learn:
            learn_unless_faulty(heads[slot], tops[slot], score, cutoffs[row], step, rate)
