"""Runs each feature through its transforms, and keeps the way back to the user's units."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints
from stream_outlier.features.options import FeatureOptions
from stream_outlier.features.transforms.base import Rows, Setting, Transform, Transformed, Undo
from stream_outlier.jit import kernel
from stream_outlier.state import Stage


class Chain(NamedTuple):
    feature: FeatureOptions
    steps: list[str]
    """Names for its input and for each transform's output, which say how they were made."""
    shown: int
    """The step that explanations show. Every later one can be undone."""
    columns: slice


class Trace(NamedTuple):
    """One feature over one batch."""

    shown: Floats
    """Its values as explanations show them."""
    undos: list[Undo]
    """From the scored column back to those, in order."""
    signed: Bools
    """Whether they have ever been negative, as of each row."""


class Chains(Stage):
    """Features that start alike share those steps, and a step's state goes by its name."""

    def __init__(self, features: Sequence[FeatureOptions], setting: Setting) -> None:
        super().__init__()
        self.chains: list[Chain] = []
        self.columns: list[Column] = []
        self.transforms: dict[str, Transform] = {}
        for feature in features:
            self._add(feature, setting)
        # A frozen sensor shows in the input alone. Counts and categories may well repeat.
        sensors: dict[str, int] = {}
        for index, (feature, steps, _, _) in enumerate(self.chains):
            if feature.reads == "number" and not feature.adds_up:
                sensors.setdefault(steps[0], index)
        self._no_sensor = ~np.isin(np.arange(len(features)), list(sensors.values()))
        self._all_sensors = len(sensors) == len(features)
        if self.transforms:
            self.per_key("signed", np.bool_, len(self.columns))

    def _add(self, feature: FeatureOptions, setting: Setting) -> None:
        steps, shown = [_name(feature.source)], 0
        for options in feature.transforms:
            # A step that is shared must be fed the same values, whatever `range` hides.
            steps.append(_name([steps[-1], feature.range, options.meaning(setting)]))
            if steps[-1] not in self.transforms:
                self.transforms[steps[-1]] = options.build(setting)
            if not options.reversible:
                shown = len(steps) - 1
        parts = feature.transforms[-1].parts if feature.transforms else ("",)
        first = len(self.columns)
        self.chains.append(Chain(feature, steps, shown, slice(first, first + len(parts))))
        # A scorer can apply min_deviation only where it sees the user's units.
        least = 0.0 if feature.transforms else feature.min_deviation
        self.columns += [Column(feature.title + part, feature.direction, least) for part in parts]

    def apply(self, inputs: Floats, rows: Rows, learn: bool) -> tuple[Floats, list[Trace]]:
        """The columns to score, from one column of input for each feature."""
        values, traces = np.empty((len(inputs), len(self.columns))), []
        done: dict[str, Transformed] = {}
        for index, (_, steps, shown, columns) in enumerate(self.chains):
            outputs = [Transformed(np.ascontiguousarray(inputs[:, index]))]
            for step in steps[1:]:
                if step not in done:
                    done[step] = self.transforms[step].apply(outputs[-1].values, rows, learn)
                    _blank_overflows(done[step].values.reshape(-1))
                outputs.append(done[step])
            values[:, columns] = np.atleast_2d(outputs[-1].values).T
            quantity, undo = outputs[shown]
            quantity = np.atleast_2d(undo(quantity, slice(None)) if undo else quantity)
            signed = _note_signs(quantity, rows.slots, self.arrays["signed"], columns.start)
            undos = [output.undo for output in reversed(outputs[shown:]) if output.undo]
            traces.append(Trace(quantity, undos, signed))
        return values, traces

    def readings(self, inputs: Batch) -> Batch:
        """The inputs, with blanks for those that are not watched for freezing."""
        if self._all_sensors:
            return inputs
        return replace(inputs, values=np.where(self._no_sensor, np.nan, inputs.values))


def _name(definition: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(definition), digest_size=8).hexdigest()


@kernel
def _blank_overflows(values: Floats) -> None:
    for row in range(len(values)):
        if np.isinf(values[row]):
            values[row] = np.nan


@kernel
def _note_signs(values: Floats, slots: Ints, signed: Bools, first: int) -> Bools:
    so_far = np.empty(values.shape, np.bool_)
    for part in range(len(values)):
        for row, slot in enumerate(slots):
            signed[slot, first + part] |= values[part, row] < 0
            so_far[part, row] = signed[slot, first + part]
    return so_far
