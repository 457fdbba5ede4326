"""One of river's own detectors for each key.

They run in Python, one event at a time, and their state is pickled, so it holds for one version of
river only. A diagonal Gaussian beside them fills blanks and explains their alarms.
"""

import copy
import inspect
import math
import pickle
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from stream_outlier.batch import Batch, Bools, Column, Ints
from stream_outlier.errors import suggestion
from stream_outlier.model.state import State, pack, unpack
from stream_outlier.options import invalid_at
from stream_outlier.scorers.base import WARM_UP, Scored, Scorer, ScorerOptions
from stream_outlier.scorers.gaussian import GaussianOptions
from stream_outlier.scorers.parts.feature_stats import LARGEST_SIGMAS


class RiverOptions(ScorerOptions):
    """A detector from `river.anomaly`."""

    unit_free = False
    takes_directions = False

    type: Literal["river"] = "river"
    detector: Literal["HalfSpaceTrees", "LODA", "LocalOutlierFactor", "OneClassSVM"] = (
        "HalfSpaceTrees"
    )
    """The name of the class."""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    """Its parameters. `seed` defaults to 0, and features are scaled unless `limits` is given."""

    @model_validator(mode="after")
    def _river_accepts_the_parameters(self) -> Self:
        if self.params:
            try:
                self.new_detector()
            except (TypeError, AssertionError) as error:
                raise invalid_at((("params",), str(error))) from None
        return self

    def new_detector(self) -> Any:
        from river import anomaly

        detector = getattr(anomaly, self.detector)
        valid = inspect.signature(detector).parameters
        if unknown := [name for name in self.params if name not in valid]:
            problem = f"unknown parameter; {suggestion(unknown[0], valid)}"
            raise invalid_at((("params", unknown[0]), problem))
        return detector(**({"seed": 0} if "seed" in valid else {}) | self.params)

    def state_fingerprint(self) -> dict[str, Any]:
        return super().state_fingerprint() | {"river": version("river")}

    def build(self, columns: Sequence[Column]) -> "RiverScorer":
        return RiverScorer(self, columns)


class RiverScorer(Scorer):
    """A river model for each key, with a Gaussian child that explains its scores."""

    def __init__(self, options: RiverOptions, columns: Sequence[Column]) -> None:
        from river import preprocessing

        super().__init__(columns)
        self._names = [column.name for column in columns]
        self._template = options.new_detector()
        # Half-space trees score nothing until their first window is full.
        self._warm_up = max(WARM_UP, getattr(self._template, "window_size", 0))
        if options.detector != "HalfSpaceTrees":
            self._template = preprocessing.StandardScaler() | self._template
        elif "limits" not in options.params:
            self._template = preprocessing.MinMaxScaler() | self._template
        self._models: dict[int, Any] = {}
        self._explainer = self.children["explainer"] = GaussianOptions().build(columns)
        self.per_key("counts", np.int64)
        self.per_key("model_bytes", np.int64)
        self.per_key("last", np.float64, len(columns))

    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        self._explainer.run(batch, scored._replace(scores=scored.scores.copy()), score, learn)
        scored.resolutions[:] = 0.0
        counts, last = self.arrays["counts"], self.arrays["last"]
        present = np.isfinite(batch.values)
        # river squares what it is given.
        values = batch.values.clip(-LARGEST_SIGMAS, LARGEST_SIGMAS)
        for row in np.flatnonzero(present.any(axis=1)).tolist():
            slot = int(batch.slots[row])
            filled = np.where(present[row], values[row], last[slot])
            event = dict(zip(self._names, filled.tolist(), strict=True))
            if score and counts[slot] >= self._warm_up:
                result = self._models[slot].score_one(event)
                scored.scores[row] = result if math.isfinite(result) else np.nan
            if learn:
                last[slot] = filled
                self._learn(slot, event)

    def _learn(self, slot: int, event: dict[str, float]) -> None:
        if slot not in self._models:
            self._models[slot] = copy.deepcopy(self._template)
        self._models[slot].learn_one(event)
        self.arrays["counts"][slot] += 1
        if int(self.arrays["counts"][slot]).bit_count() == 1:
            # Python objects take about four times their pickled size.
            self.arrays["model_bytes"][slot] = 4 * len(pickle.dumps(self._models[slot]))

    def warming(self, slots: Ints) -> Bools:
        counts: Ints = self.arrays["counts"][slots]
        return counts < self._warm_up

    def dump(self, slots: Ints) -> State:
        pickles = pack([pickle.dumps(self._models.get(slot)) for slot in slots.tolist()])
        return super().dump(slots) | {"pickles": pickles}

    def load(self, slots: Ints, state: State) -> None:
        self.drop(slots)
        super().load(slots, state)
        for slot, pickled in zip(slots.tolist(), unpack(state["pickles"]), strict=True):
            if (model := pickle.loads(pickled)) is not None:
                self._models[slot] = model

    def drop(self, slots: Ints) -> None:
        super().drop(slots)
        for slot in slots.tolist():
            self._models.pop(slot, None)

    def sizes(self, slots: Ints) -> Ints:
        models: Ints = self.arrays["model_bytes"][slots]
        return super().sizes(slots) + models
