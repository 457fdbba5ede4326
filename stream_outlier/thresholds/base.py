"""What every threshold provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from stream_outlier.batch import Batch, Column, Floats
from stream_outlier.model.state import KeyedState
from stream_outlier.options import Component


class Threshold(KeyedState, ABC):
    """Gives each row the cut-off that its score is compared with."""

    @abstractmethod
    def cutoffs(self, batch: Batch, scores: Floats, resolutions: Floats, learn: bool) -> Floats:
        """The score above which each row is an anomaly, judged by the rows before it."""

    def gauges(self) -> dict[str, float]:
        """Figures of its own to export."""
        return {}


class ThresholdOptions(Component):
    """A threshold's section of a config, with the traits that other sections depend on."""

    needs_gaussian_distance: ClassVar[bool] = False
    needs_times: ClassVar[bool] = False
    pools_keys: ClassVar[bool] = False

    @abstractmethod
    def build(self, columns: Sequence[Column]) -> Threshold: ...
