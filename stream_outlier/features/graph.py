"""Runs each feature through its transforms, and keeps the way back to the user's units."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints
from stream_outlier.features.options import FeatureOptions
from stream_outlier.features.transforms.base import Rows, Transform, TransformContext, Transformed
from stream_outlier.kernels.jit import kernel, lean
from stream_outlier.model.state import KeyedState


class Chain(NamedTuple):
    feature: FeatureOptions
    steps: list[str]
    """Names for its input and for each transform's output, which say how they were made."""
    shown: int
    """The step that explanations show. Every later one can be undone."""


class Trace(NamedTuple):
    """One feature over one batch."""

    steps: list[Transformed]
    """From the step that explanations show to the one that is scored."""
    shown: Floats
    """Its values as explanations show them."""
    signed: Bools
    """Whether they have ever been negative, as of each row."""

    def inverse(self, levels: Floats, rows: slice) -> Floats:
        """Take levels of the scored column back to the units that are shown."""
        for _, inverse in reversed(self.steps):
            levels = inverse(levels, rows) if inverse else levels
        return levels


class FeatureGraph(KeyedState):
    """Features that start alike share those steps, and a step's state goes by its name."""

    def __init__(self, features: Sequence[FeatureOptions], setting: TransformContext) -> None:
        super().__init__()
        self.transforms: dict[str, Transform] = {}
        self.chains = [self._chain(feature, setting) for feature in features]
        # A scorer can apply min_deviation only where it sees the user's units.
        self.columns = [
            Column(each.title, each.direction, 0.0 if each.transforms else each.min_deviation)
            for each in features
        ]
        self.min_deviations = {
            column: feature.min_deviation
            for column, feature in enumerate(features)
            if feature.transforms and feature.min_deviation
        }
        """By column, those that the scorer cannot apply."""
        quantities = [steps[shown] for _, steps, shown in self.chains]
        self.aliases = {
            column: first
            for column, first in enumerate(map(quantities.index, quantities))
            if first < column and self.transforms
        }
        """For each column that shows the same quantity as an earlier one, the first of those."""
        # A frozen sensor shows in the input alone. Counts and categories may well repeat.
        sensors: dict[str, int] = {}
        for index, (feature, steps, _) in enumerate(self.chains):
            if feature.reads == "number" and not feature.adds_up:
                sensors.setdefault(steps[0], index)
        self._no_sensor = ~np.isin(np.arange(len(features)), list(sensors.values()))
        self._all_sensors = len(sensors) == len(features)
        if self.transforms:
            self.per_key("signed", np.bool_, len(features))

    def _chain(self, feature: FeatureOptions, setting: TransformContext) -> Chain:
        steps, shown = [_name(feature.source)], 0
        for options in feature.transforms:
            # A step that is shared must be fed the same values, whatever `range` hides.
            steps.append(_name([steps[-1], feature.range, options.meaning(setting)]))
            if steps[-1] not in self.transforms:
                self.transforms[steps[-1]] = options.build(setting)
            if not options.reversible:
                shown = len(steps) - 1
        return Chain(feature, steps, shown)

    def apply(self, inputs: Floats, rows: Rows, learn: bool) -> tuple[Floats, list[Trace]]:
        """The columns to score, from one column of input for each feature."""
        done: dict[str, Transformed] = {}
        paths, quantities = [], []
        for (_, steps, shown), column in zip(self.chains, inputs.T.copy(), strict=True):
            path = [Transformed(column)]
            for step in steps[1:]:
                if step not in done:
                    if len(path) > 1:
                        _blank_overflows(path[-1].values)
                    done[step] = self.transforms[step].apply(path[-1].values, rows, learn)
                path.append(done[step])
            paths.append(path[shown:])
            quantity, inverse = path[shown]
            quantities.append(inverse(quantity, slice(None)) if inverse else quantity)
        values, shown_values = np.array([path[-1].values for path in paths]), np.array(quantities)
        _blank_overflows(values.reshape(-1))
        _blank_overflows(shown_values.reshape(-1))
        signed = _note_signs(shown_values, rows.slots, self.arrays["signed"])
        return np.ascontiguousarray(values.T), list(map(Trace, paths, shown_values, signed))

    def readings(self, inputs: Batch) -> Batch:
        """The inputs, with blanks for those that are not watched for freezing."""
        if self._all_sensors:
            return inputs
        return replace(inputs, values=np.where(self._no_sensor, np.nan, inputs.values))


def _name(definition: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(definition), digest_size=8).hexdigest()


@lean
def _blank_overflows(values: Floats) -> None:
    for row in range(len(values)):
        if np.isinf(values[row]):
            values[row] = np.nan


@kernel
def _note_signs(values: Floats, slots: Ints, signed: Bools) -> Bools:
    so_far = np.empty(values.shape, np.bool_)
    for column in range(len(values)):
        for row, slot in enumerate(slots):
            signed[slot, column] |= values[column, row] < 0
            so_far[column, row] = signed[slot, column]
    return so_far
