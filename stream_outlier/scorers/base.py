"""What every scorer provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints, Structs
from stream_outlier.model.state import KeyedState, PerColumn
from stream_outlier.options import Component

WARM_UP = 50

ATTRIBUTION = np.dtype(
    [
        ("share", "f8"),  # of the score, on any scale
        ("low", "f8"),  # the feature's usual range
        ("high", "f8"),
        ("joint_low", "f8"),  # its range given the event's other features
        ("joint_high", "f8"),
        ("level", "f8"),  # with a view, what was judged instead of the value, by the joint range
        ("view", "i8"),  # the mean of so many values or, if negative, of so many changes
    ]
)
"""What a kernel leaves about one feature of one row, from the model before it learned the row."""


class Scored(NamedTuple):
    scores: Floats
    """NaN during warm-up."""
    resolutions: Floats
    """How far the data's smallest step can move each score. Less than that means nothing."""
    attributions: Structs
    """An ATTRIBUTION for each feature of each scored row; no rows if none were asked for."""

    @classmethod
    def blank(cls, rows: int, features: int, *, explain: bool) -> "Scored":
        attributions = np.empty((rows if explain else 0, features), ATTRIBUTION)
        return cls(np.full(rows, np.nan), np.zeros(rows), attributions)


class Scorer(KeyedState, ABC):
    """Scores each row against its key's model, and then learns it."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = columns
        self.width = PerColumn(len(columns))

    def process(
        self, batch: Batch, *, score: bool = True, learn: bool = True, explain: bool = True
    ) -> Scored:
        scored = Scored.blank(len(batch), len(self.columns), explain=explain)
        self.run(batch, scored, score, learn)
        return scored

    @abstractmethod
    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        """Write into `scored`, leaving rows without a score as they are."""

    def bind(self, batch: Batch, scored: Scored) -> Callable[[bool, bool], None]:
        """`run` for a batch that is refilled and run again and again, until keys are added."""
        return partial(self.run, batch, scored)

    def relabel(self, slot: int, event: Floats, anomalous: bool) -> None:
        """Take a label that came after its event was learned. Only supervised scorers care."""

    @abstractmethod
    def warming(self, slots: Ints) -> Bools:
        """Which of these keys have too few events to be scored."""


class ScorerOptions(Component):
    gaussian_distance: ClassVar[bool] = False
    """On Gaussian data the squared score follows chi-square."""
    unit_free: ClassVar[bool] = True
    """Verdicts do not depend on units, and scores are finite and do not saturate."""
    supervised: ClassVar[bool] = False
    """It learns from labels."""
    takes_directions: ClassVar[bool] = True
    """It honours each column's `direction` and `min_deviation`."""

    @property
    def named_features(self) -> list[str]:
        """The features that its options mention."""
        return []

    @abstractmethod
    def build(self, columns: Sequence[Column]) -> Scorer: ...
