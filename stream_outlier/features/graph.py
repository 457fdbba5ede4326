"""The graph of transforms from the features' inputs to the scored columns, and the way back."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints
from stream_outlier.features.circular import Bearing, on_circle
from stream_outlier.features.options import FeatureOptions
from stream_outlier.features.transforms.base import (
    RowContext,
    Transform,
    TransformContext,
    Transformed,
)
from stream_outlier.kernels.jit import kernel, lean
from stream_outlier.model.records import FeatureRecord
from stream_outlier.model.state import KeyedState, PerColumn


class Step(NamedTuple):
    """A node of the graph: a feature's input, or one output of a transform."""

    source: str
    """The id of the input or the transform: a hash of all the options that lead up to it."""
    output: int = 0

    @property
    def id(self) -> str:
        return f"{self.source}/{self.output}" if self.output else self.source


class Chain(NamedTuple):
    """The path through the graph that ends in one scored column."""

    feature: FeatureOptions
    origin: int
    """The index of that feature, and so of the input column."""
    steps: list[Step]
    shown: int
    """The step that explanations show. Every later one can be undone."""


def paths_of(
    feature: FeatureOptions, context: TransformContext, source: object
) -> list[list[Step]]:
    """The steps to each of a feature's columns, from an input with the fingerprint `source`."""
    paths = [[Step(_hash(source))]]
    if feature.wraps:
        paths[0].append(Step(_hash([paths[0][0].id, feature.range, "wraps", feature.wraps])))
    for options in feature.transforms:
        # A step that is shared must be fed the same values, whatever `range` hides.
        own = [feature.range, options.fingerprint_in(context)]
        paths = [
            [*path, Step(_hash([path[-1].id, *own]), output)]
            for path in paths
            for output in range(len(options.outputs) or 1)
        ]
    return paths


class Trace(NamedTuple):
    """The values along one chain over one batch, which explanations need."""

    steps: list[Transformed]
    """From the step that explanations show to the one that is scored."""
    shown: Floats
    """Its values as explanations show them."""
    signed: Bools
    """Whether their expected range may go below zero, as of each row."""
    negative: Bools
    """Whether they have ever been negative, as of each row."""

    def inverse(self, levels: Floats, rows: slice) -> Floats:
        """Take levels of the scored column back to the units that are shown."""
        for _, inverse in reversed(self.steps):
            levels = inverse(levels, rows) if inverse else levels
        return levels


class FeatureGraph(KeyedState):
    """Runs the features' transforms. Features that start alike share those steps.

    A transform's state is stored under its id, so editing one feature leaves the others' alone.
    """

    def __init__(self, features: Sequence[FeatureOptions], context: TransformContext) -> None:
        super().__init__()
        self.context = context
        self.transforms: dict[str, Transform] = {}
        self.chains: list[Chain] = []
        for origin, feature in enumerate(features):
            self._add_chains(feature, origin)
        self.input_ids = list({chain.origin: chain.steps[0].id for chain in self.chains}.values())
        self.column_ids = [chain.steps[-1].id for chain in self.chains]
        # A scorer can apply min_deviation only where it sees the user's units.
        self.columns = [
            Column(name, each.direction, 0.0 if each.transforms else each.min_deviation)
            for each in features
            for name in each.column_names
        ]
        self.min_deviations = {
            column: chain.feature.min_deviation
            for column, chain in enumerate(self.chains)
            if chain.feature.transforms and chain.feature.min_deviation
        }
        """By column, those that the scorer cannot apply."""
        quantities = [chain.steps[chain.shown] for chain in self.chains]
        self.aliases = {
            column: first
            for column, first in enumerate(map(quantities.index, quantities))
            if first < column and self.transforms
        }
        """For each column that shows the same quantity as an earlier one, the first of those."""
        self._circles = {
            column.name: index
            for index, column in enumerate(self.columns)
            if self.chains[index].feature.wraps
        }
        # A frozen sensor shows in the input alone. Counts and categories may well repeat.
        sensors: dict[str, int] = {}
        for index, feature in enumerate(features):
            if feature.reads == "number" and not feature.adds_up:
                sensors.setdefault(self.input_ids[index], index)
        self._no_sensor = ~np.isin(np.arange(len(features)), list(sensors.values()))
        self._all_sensors = len(sensors) == len(features)
        if self.transforms:
            self.per_key("signed", np.bool_, PerColumn(len(self.chains)))

    def _add_chains(self, feature: FeatureOptions, origin: int) -> None:
        for steps in paths_of(feature, self.context, feature.input_fingerprint()):
            shown = 0
            if feature.wraps:
                self.transforms.setdefault(steps[1].source, Bearing(feature.wraps))
            for index, options in enumerate(feature.transforms, 2 if feature.wraps else 1):
                if steps[index].source not in self.transforms:
                    self.transforms[steps[index].source] = options.build(self.context)
                if not options.reversible:
                    shown = index
            self.chains.append(Chain(feature, origin, steps, shown))

    def apply(self, inputs: Floats, rows: RowContext, learn: bool) -> tuple[Floats, list[Trace]]:
        """The columns to score, from one column of input for each feature."""
        done: dict[str, list[Transformed]] = {}
        paths, quantities, by_feature = [], [], inputs.T.copy()
        for _, origin, steps, shown in self.chains:
            path = [Transformed(by_feature[origin])]
            for source, output in steps[1:]:
                if source not in done:
                    if len(path) > 1:
                        _blank_overflows(path[-1].values)
                    made = self.transforms[source].apply(path[-1].values, rows, learn)
                    done[source] = made if isinstance(made, list) else [made]
                path.append(done[source][output])
            paths.append(path[shown:])
            quantity, inverse = path[shown]
            quantities.append(inverse(quantity, slice(None)) if inverse else quantity)
        values, shown_values = np.array([path[-1].values for path in paths]), np.array(quantities)
        signed = negative = _tidy(values, shown_values, rows.slots, self.arrays["signed"])
        if self._circles:
            signed = negative.copy()
            signed[list(self._circles.values())] = True
        traces = list(map(Trace, paths, shown_values, signed, negative))
        return np.ascontiguousarray(values.T), traces

    def on_circles(
        self, records: list[FeatureRecord], traces: Sequence[Trace], row: int
    ) -> list[FeatureRecord]:
        """A row's records, with those of circular features brought into the user's range."""
        for record in records:
            if (column := self._circles.get(record["name"])) is None:
                continue
            feature = self.chains[column].feature
            period, start = feature.wraps or 0.0, feature.range[0] if feature.range else None
            if start is None:
                start = -period / 2 if traces[column].negative[row] else 0.0
            record["expected"] = on_circle(record["expected"], start, period)
            if "view" in record:
                record["value"] = on_circle([record["value"]] * 2, start, period)[0]
        return records

    def sensor_values(self, inputs: Batch) -> Batch:
        """The inputs, with blanks for those that are not watched for freezing."""
        if self._all_sensors:
            return inputs
        return replace(inputs, values=np.where(self._no_sensor, np.nan, inputs.values))


def _hash(fingerprint: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(fingerprint), digest_size=8).hexdigest()


@lean
def _blank_overflows(values: Floats) -> None:
    for row in range(len(values)):
        if np.isinf(values[row]):
            values[row] = np.nan


@kernel
def _tidy(values: Floats, shown: Floats, slots: Ints, signed: Bools) -> Bools:
    """Blank what overflowed, and return whether each column has been negative as of each row."""
    so_far = np.empty(values.shape, np.bool_)
    for column in range(len(values)):
        _blank_overflows(values[column])
        _blank_overflows(shown[column])
        for row, slot in enumerate(slots):
            signed[slot, column] |= shown[column, row] < 0
            so_far[column, row] = signed[slot, column]
    return so_far
