"""One scorer for one stream, as a river estimator that takes dicts, arrays and data frames."""

import math
import struct
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

import numpy as np
from river.base import AnomalyDetector

from stream_outlier.batch import Batch, Column, Floats
from stream_outlier.model.limits import MAX_FEATURES
from stream_outlier.model.state import State
from stream_outlier.scorers.base import Scored, Scorer, ScorerOptions

ONLY_SLOT = np.zeros(1, np.int64)


class Detector(AnomalyDetector):
    """Features are matched by name, or by position in an array.

    A feature that is missing, None, NaN or infinite is a blank, and one that turns up later joins
    the model. The methods for one event and for many give the same scores.
    """

    def __init__(self, options: ScorerOptions) -> None:
        self._options = options
        self._names: list[Hashable] = []
        self._label = np.zeros(1)
        # river clones and prints an estimator by reading its parameters back as attributes.
        vars(self).update(options.model_dump(exclude={"type"}))

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """The score of an event, without learning it. It is 0.0 during warm-up."""
        if not self._names or not self._read(x):
            return 0.0
        self._score[0] = math.nan
        self._run_one(True, False)
        score: float = self._score[0]
        return score if score == score else 0.0

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        if not self._read(x):
            return
        self._run_one(False, True)

    def score_learn_many(self, X: Any) -> Floats:
        """Score each row and then learn it. Scores are NaN during warm-up."""
        return self._run_many(X, score=True, learn=True)

    def score_many(self, X: Any) -> Floats:
        """Score each row against the model as it stands."""
        return self._run_many(X, score=True, learn=False)

    def learn_many(self, X: Any) -> None:
        self._run_many(X, score=False, learn=True)

    def __getstate__(self) -> dict[str, Any]:
        state = self._scorer.dump(ONLY_SLOT) if self._names else None
        return {"options": self._options, "names": self._names, "state": state}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Detector.__init__(self, saved["options"])
        if saved["names"]:
            self._build(saved["names"], saved["state"])

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        twin = super().clone(new_params)
        if include_attributes and self._names:
            twin._build(self._names, self._scorer.dump(ONLY_SLOT))
        return twin

    @property
    def _fitted(self) -> Scorer:
        if not self._names:
            raise ValueError(f"this {type(self).__name__} has not learned anything yet")
        return self._scorer

    def _read(self, x: Mapping[Any, Any]) -> bool:
        """Put an event in the reused one-row batch, unless there are no features at all."""
        try:
            if len(x) == len(self._names):
                self._write_row(self._row, 0, *self._values_of(x))
                return True
        except (KeyError, AttributeError, struct.error):
            pass
        self._meet(list(x))
        if self._names:
            self._row[0] = np.array([x.get(name) for name in self._names], np.float64)
        return bool(self._names)

    def _run_many(
        self, X: Any, *, score: bool, learn: bool, labels: Floats | None = None
    ) -> Floats:
        if labels is not None and labels.shape != (len(X),):
            raise ValueError(f"expected one label for each of {len(X)} rows: got {labels.shape}")
        if _are_dicts(X) and (cuts := self._arrivals(X)):
            parts = (slice(*ends) for ends in pairwise([0, *cuts, len(X)]))
            run = partial(self._run_many, score=score, learn=learn)
            return np.concatenate(
                [run(X[part], labels=None if labels is None else labels[part]) for part in parts]
            )
        values = self._matrix(X)
        if not values.size:
            return np.full(len(values), np.nan)
        batch = Batch(values, np.zeros(len(values), np.int64), labels=labels)
        return self._scorer.process(batch, score=score, learn=learn, explain=False).scores

    def _arrivals(self, events: Sequence[Mapping[Any, Any]]) -> list[int]:
        """The rows, after the first, at which a feature turns up and so changes the model."""
        known, rows = {*self._names, *events[0]}, []
        for row, event in enumerate(events):
            if not known.issuperset(event):
                known.update(event)
                rows.append(row)
        return rows

    def _matrix(self, X: Any) -> Floats:
        if hasattr(X, "columns"):
            self._meet(list(X.columns))
            given = np.asarray(X.astype(float) if hasattr(X, "astype") else X, np.float64)
            values = np.full((len(given), len(self._names)), np.nan)
            values[:, [self._names.index(name) for name in X.columns]] = given
            return values
        if _are_dicts(X):
            self._meet(list(X[0]))
            X = [[event.get(name) for name in self._names] for event in X]
        values = np.require(X, np.float64, ["C", "W", "E"])
        if values.ndim == 1:
            values = values.reshape(-1, 1)
        if values.ndim == 2 and values.size and not self._names:
            self._meet(list(range(values.shape[1])))
        if values.ndim != 2 or (values.size and values.shape[1] != len(self._names)):
            width = len(self._names) or "its"
            raise ValueError(
                f"expected a row of {width} features for each event: got {np.shape(X)}"
            )
        return values

    def _meet(self, names: list[Hashable]) -> None:
        """Make room for the features that are new."""
        known = set(self._names)
        new = [name for name in names if name not in known]
        if not new:
            return
        state = self._scorer.dump(ONLY_SLOT) if known else None
        if len(new) == len(names) == len(known) and self._names == list(range(len(known))):
            # The columns of an array get their names.
            self._build(names, state)
        else:
            self._build(self._names + new, state and _widened(state, len(new)))

    def _build(self, names: list[Hashable], state: State | None) -> None:
        if len(names) > MAX_FEATURES:
            raise ValueError(f"{len(names):,} features are over the limit of {MAX_FEATURES:,}")
        self._names = names
        self._scorer = self._options.build([Column(str(name)) for name in names])
        self._scorer.reserve(1)
        if state:
            self._scorer.load(ONLY_SLOT, state)
        self._row = np.empty((1, len(names)))
        self._write_row: Any = struct.Struct(f"{len(names)}d").pack_into
        self._values_of: Any = itemgetter(*names) if len(names) > 1 else lambda x: (x[names[0]],)
        scored = Scored.blank(1, len(names), explain=False)
        self._score: Any = memoryview(scored.scores)  # type: ignore[arg-type]
        self._run_one = self._scorer.bind(Batch(self._row, ONLY_SLOT, labels=self._label), scored)


def _are_dicts(X: Any) -> bool:
    return isinstance(X, Sequence) and len(X) > 0 and isinstance(X[0], Mapping)


def _widened(state: State, more: int) -> State:
    """A scorer's dump as it would be with more features, which have been blank so far."""
    features = state["features"]
    unseen = np.zeros((len(features), more), features.dtype)
    wider = state | {"features": np.concatenate((features, unseen), axis=1, dtype=unseen.dtype)}
    for name in state.keys() & {"first", "points", "archive"}:
        blanks = np.full((*state[name].shape[:-1], more), np.nan)
        wider[name] = np.concatenate((state[name], blanks), axis=-1)
    if "models" in state:
        wider["models"] = np.pad(state["models"], [(0, 0), (0, 0), (0, more), (0, more)])
        wider["models"][..., -more:, -more:] = np.eye(more)
    return wider
