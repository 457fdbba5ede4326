"""Model selection: the candidate and cut-off with the best F1, and the config that uses them."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_outlier.analysis.curve import Curve, Interval
from stream_outlier.batch import Floats
from stream_outlier.config import Config
from stream_outlier.thresholds.fixed import FixedOptions

TRAIN_SHARE = 0.7
"""To estimate how a choice does on later data, it is made again from this share of the input."""


class BestCutoff(NamedTuple):
    """The index of a candidate, its best F1, and the cut-offs that give it."""

    candidate: int
    f1: float
    cutoffs: Interval


def best_of(
    candidates: Sequence[Floats], labels: Floats, weights: Floats | None = None
) -> BestCutoff | None:
    """The first candidate with the best F1, or None unless both classes have scores."""
    choices = [
        BestCutoff(candidate, *curve.best())
        for candidate, scores in enumerate(candidates)
        if (curve := Curve.of(scores, labels, weights))
    ]
    return max(choices, key=lambda each: each.f1, default=None)


def with_k(config: Config, k: int) -> Config:
    return config.model_copy(update={"scorer": config.scorer.model_copy(update={"k": k})})


def tuned(config: Config, cutoffs: Interval) -> Config:
    return config.model_copy(update={"threshold": FixedOptions(value=cutoffs.middle)})
