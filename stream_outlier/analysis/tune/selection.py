"""Pick the best of several sets of scores, and put the pick into a config."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_outlier.analysis.curve import Curve, Interval
from stream_outlier.batch import Floats
from stream_outlier.config import Config
from stream_outlier.thresholds.fixed import FixedOptions

TRAIN_SHARE = 0.7
"""To estimate how a choice does on later data, it is made again from this share of the input."""


class Choice(NamedTuple):
    candidate: int
    f1: float
    cutoffs: Interval


def choose(
    candidates: Sequence[Floats], labels: Floats, weights: Floats | None = None
) -> Choice | None:
    """The best F1, and of equals the first. None unless both classes have scores."""
    choices = [
        Choice(candidate, *curve.best())
        for candidate, scores in enumerate(candidates)
        if (curve := Curve.of(scores, labels, weights))
    ]
    return max(choices, key=lambda choice: choice.f1, default=None)


def with_k(config: Config, k: int) -> Config:
    return config.model_copy(update={"scorer": config.scorer.model_copy(update={"k": k})})


def tuned(config: Config, cutoffs: Interval) -> Config:
    return config.model_copy(update={"threshold": FixedOptions(value=cutoffs.middle)})
