"""What every transform provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, NamedTuple

from stream_outlier.batch import Floats, Ints
from stream_outlier.model.state import KeyedState
from stream_outlier.options import Component

Undo = Callable[[Floats, slice], Floats]
"""Takes levels of a transform's output, whose last axis is these rows of the batch, back to the
user's units. It must keep their order: higher stays higher."""


class Rows(NamedTuple):
    """What a transform may know of each row besides its value."""

    slots: Ints
    times: Ints
    """Empty when events have none."""
    entities: Mapping[str, Floats]
    """For each `by` field, a number that stands for the row's text, or NaN."""


class Transformed(NamedTuple):
    values: Floats
    """NaN where there is none."""
    inverse: Undo | None = None


class TransformContext(NamedTuple):
    """What a transform may know of the rest of the config."""

    zone: str
    keyed: bool


class Transform(KeyedState, ABC):
    @abstractmethod
    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        """Transform a column, in which NaN is a blank, and leave it as it is.

        Without `learn` a transform still follows its input, but fits nothing to it.
        """


class TransformOptions(Component):
    reads: ClassVar[Literal["number", "category", "nothing"]] = "number"
    """A category arrives as a number that stands for its text, and nothing as ones."""
    reversible: ClassVar[bool] = False
    """Its `undo` leads back to its input, which is what explanations show. Any other transform
    makes a new quantity, such as a rate, and they show that."""
    needs_times: ClassVar[bool] = False

    @property
    def entity(self) -> str | None:
        """The field by which it keeps history, pooled over all keys."""
        return None

    def meaning(self, setting: TransformContext) -> object:
        """Whatever gives its stored state its meaning."""
        return self.definition()

    @abstractmethod
    def build(self, setting: TransformContext) -> Transform: ...
