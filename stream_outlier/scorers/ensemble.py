"""Several scorers on one scale. The one that finds an event strangest scores and explains it.

Each member's scores are rescaled by its own recent ones, so that their median is 2 and their 90th
percentile 3, about as for a distance in sigmas.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints, Struct, Structs
from stream_outlier.errors import ConfigError
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.learning_gate import RESTRAINT_FIELDS, skip_update
from stream_outlier.kernels.quickselect import kth_smallest
from stream_outlier.kernels.threads import share_tasks
from stream_outlier.model.state import State, nest, unnest
from stream_outlier.options import Options
from stream_outlier.scorers.base import ATTRIBUTION, WARM_UP, Scored, Scorer, ScorerOptions
from stream_outlier.scorers.parts.feature_stats import LARGEST_SIGMAS, patience_of

_SCALE = np.dtype(
    [("median", "f8"), ("width", "f8"), ("count", "i8"), ("waited", "i8"), *RESTRAINT_FIELDS]
)
_NO_ACCOUNT = np.array((0, *[np.nan] * 5, 0), ATTRIBUTION)
_MEDIAN_SCORE = 2.0
_GROSS_SCORE = 7.0
_SCORES_KEPT = 250
_FEWEST_SCORES = 8
_EVERY = 4
"""Once the list is full it takes one score in so many, to reach further back."""


class Member(Options):
    """A scorer, written as usual, with `features` added if it is to see only some."""

    scorer: SerializeAsAny[ScorerOptions]
    """The member itself."""
    features: tuple[str, ...] = ()
    """The names of the features that it sees; by default all."""

    @model_validator(mode="wrap")
    @classmethod
    def _as_a_scorer_is_written(cls, given: Any, validate: Any) -> Any:
        if isinstance(given, dict) and "scorer" not in given:
            scorer = {name: value for name, value in given.items() if name != "features"}
            given = {"scorer": scorer, "features": given.get("features", ())}
        return validate({"scorer": given} if isinstance(given, str) else given)

    @model_validator(mode="after")
    def _can_be_rescaled(self) -> Self:
        if self.scorer.supervised or isinstance(self.scorer, EnsembleOptions):
            raise ValueError(f"{self.scorer.type} cannot be a member of an ensemble")
        return self


class EnsembleOptions(ScorerOptions):
    """The highest of several scorers' scores, each rescaled by its own recent ones."""

    type: Literal["ensemble"] = "ensemble"
    members: tuple[Member, ...] = Field(
        ("gaussian", "knn", "lof"), min_length=1, max_length=16, validate_default=True
    )
    """The scorers. Each may list the `features` that it sees."""

    @property
    def named_features(self) -> list[str]:
        return [name for member in self.members for name in member.features]

    def state_fingerprint(self) -> dict[str, Any]:
        members = [[each.scorer.state_fingerprint(), list(each.features)] for each in self.members]
        return {"type": self.type, "members": members}

    def keeps_state_of(self, stored: Mapping[str, Any]) -> bool:
        if stored["type"] != self.type or len(stored["members"]) != len(self.members):
            return False
        return all(
            member.scorer.keeps_state_of(scorer) and list(member.features) == features
            for member, (scorer, features) in zip(self.members, stored["members"], strict=True)
        )

    def definition(self) -> dict[str, Any]:
        members = [[member.scorer.definition(), list(member.features)] for member in self.members]
        return {"type": self.type, "members": members}

    def build(self, columns: Sequence[Column]) -> "EnsembleScorer":
        return EnsembleScorer(self, columns)


class _Seat(NamedTuple):
    scorer: Scorer
    columns: Ints
    names_its_features: bool


def _seat(member: Member, columns: Sequence[Column]) -> _Seat:
    names = [column.name for column in columns]
    chosen = [index for index, name in enumerate(names) if name in (member.features or names)]
    seen = [columns[index] for index in chosen]
    if not member.scorer.takes_directions and any(each != Column(each.name) for each in seen):
        raise ConfigError(f"{member.scorer.type} takes neither direction nor min_deviation")
    return _Seat(member.scorer.build(seen), np.array(chosen), bool(member.features))


class EnsembleScorer(Scorer):
    def __init__(self, options: EnsembleOptions, columns: Sequence[Column]) -> None:
        super().__init__(columns)
        self._seats = [_seat(member, columns) for member in options.members]
        self.children = {f"member{index}": each.scorer for index, each in enumerate(self._seats)}
        self.per_key("scales", _SCALE, len(self._seats))
        self.per_key("recent", np.float64, len(self._seats), _SCORES_KEPT)

    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        explain = len(scored.attributions) > 0
        verdicts = [
            Scored.blank(len(batch), len(seat.columns), explain=explain) for seat in self._seats
        ]

        def judge(member: int) -> None:
            (scorer, columns, _), own = self._seats[member], verdicts[member]
            scorer.run(replace(batch, values=batch.values.take(columns, axis=1)), own, True, learn)
            _rescale(own.scores, own.resolutions, batch.slots, member, learn, *self.arrays.values())

        share_tasks(batch.slots, [partial(judge, member) for member in range(len(verdicts))])
        scored.resolutions[:], scored.attributions[:] = np.inf, _NO_ACCOUNT
        for seat, own in zip(self._seats, verdicts, strict=True):
            _merge(scored, own, seat.columns)

    def warming(self, slots: Ints) -> Bools:
        counts: Ints = self.arrays["scales"]["count"][slots].max(axis=1)
        return counts < _FEWEST_SCORES

    def map_columns(self, state: State, columns: Ints) -> State | None:
        # The members' scores move with their columns, so the scales are learned again.
        mapped = state | {name: np.zeros_like(state[name]) for name in self.arrays}
        for (name, child), member in zip(self.children.items(), self._seats, strict=True):
            own = columns[member.columns]
            if member.names_its_features:
                if (own < 0).any():
                    return None  # There is no telling where the edited one stood among them.
                own = own.argsort().argsort()
            if (carried := child.map_columns(unnest(name, state), own)) is None:
                return None
            mapped |= nest(name, carried)
        return mapped


@kernel
def _rescale(
    scores: Floats,
    resolutions: Floats,
    slots: Ints,
    member: int,
    learn: bool,
    scales: Structs,
    recent: Floats,
) -> None:
    spare = np.empty((2, _SCORES_KEPT + 1))
    for row, slot in enumerate(slots):
        scale, score = scales[slot, member], scores[row]
        if math.isnan(score):
            scale.waited += learn and not scale.count
            continue
        # A member that joins others already at work can afford to know its scale better.
        fewest = _FEWEST_SCORES if scale.waited <= WARM_UP + 10 else WARM_UP
        width = max(scale.width, resolutions[row], 1e-6 * abs(scale.median), 1e-100)
        rescaled = min(_MEDIAN_SCORE + (score - scale.median) / width, LARGEST_SIGMAS)
        scores[row] = rescaled if scale.count >= fewest else np.nan
        resolutions[row] /= width
        patience = patience_of(scale.count, _EVERY * _SCORES_KEPT)
        if learn and not skip_update(scale, scores[row] > _GROSS_SCORE, patience):
            _learn(scale, recent[slot, member], score, spare)


@inlined
def _learn(scale: Struct, recent: Floats, score: float, spare: Floats) -> None:
    every = 1 if scale.count < _SCORES_KEPT else _EVERY
    if scale.count % every == 0:
        recent[scale.count // every % _SCORES_KEPT] = score
    scale.count += 1
    if scale.count < 64 or scale.count % (8 * every) == 0:
        held = min(scale.count, _SCORES_KEPT)
        scale.median = kth_smallest(recent, held, held // 2, spare)
        scale.width = kth_smallest(recent, held, (held - 1) * 9 // 10, spare) - scale.median


@kernel
def _merge(scored: Scored, own: Scored, columns: Ints) -> None:
    """Let a member take the rows that it finds strangest, and describe features that nobody has."""
    for row, score in enumerate(own.scores):
        if math.isnan(score):
            continue
        wins = not score <= scored.scores[row]
        scored.resolutions[row] = min(scored.resolutions[row], own.resolutions[row])
        if wins:
            scored.scores[row] = score
        if not len(scored.attributions):
            continue
        for column in range(scored.attributions.shape[1] if wins else 0):
            scored.attributions[row, column].share = 0.0
        for index, column in enumerate(columns):
            if wins or math.isnan(scored.attributions[row, column].low):
                scored.attributions[row, column] = own.attributions[row, index]
                scored.attributions[row, column].share *= wins
