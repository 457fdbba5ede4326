"""One scorer for one stream, as a river estimator that takes dicts, arrays and data frames."""

import math
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic.fields import FieldInfo
from river.base import AnomalyDetector

from stream_outlier.batch import Batch, Column, Floats
from stream_outlier.model.limits import MAX_FEATURES
from stream_outlier.model.state import BLANK_COLUMN, State
from stream_outlier.scorers.base import Scored, Scorer, ScorerOptions

ONLY_SLOT = np.zeros(1, np.int64)
PICKLE_VERSION = 2
"""Of the dict that is pickled. The scorer's state in it has a version of its own."""

Run = Callable[[bool, bool], None]


class Detector(AnomalyDetector):
    """A scorer as a river estimator. `class Mine(Detector, options=MyOptions)` makes one.

    Its parameters are those options. Features are matched by name, or by position in an array. A
    feature that is missing, None, NaN or infinite is a blank, and one that turns up later joins the
    model. The methods for one event and for many give the same scores.
    """

    _options_type: ClassVar[type[ScorerOptions]]
    _batch_fields: ClassVar[Mapping[str, Any]] = {}
    """The optional fields of a Batch that a subclass fills, such as `labels`, with their dtypes."""

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __init_subclass__(cls, options: type[ScorerOptions] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if options:
            cls._options_type = options
            cls.__init__ = _constructor(options)  # type: ignore[method-assign]

    def _configure(self, options: dict[str, Any]) -> None:
        self._options = self._options_type.model_validate(options)
        self._names: list[Hashable] = []
        self._one = {name: np.zeros(1, dtype) for name, dtype in self._batch_fields.items()}
        # river clones and prints an estimator by reading its parameters back as attributes.
        vars(self).update(self._options.model_dump(exclude={"type"}))

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """The score of an event, without learning it. It is 0.0 during warm-up."""
        if not self._names:
            return 0.0
        if not self._read_usual(x):
            if self._would_widen(x):
                twin = self._copy()
                twin._read(x)
                return Detector.score_one(twin, x)
            self._read(x)
        self._score[0] = math.nan
        self._run_one(True, False)
        score: float = self._score[0]
        return score if score == score else 0.0

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        if self._read_usual(x) or self._read(x):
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
        return {
            "version": PICKLE_VERSION,
            "options": self._options.model_dump(),
            "names": self._names,
            "state": self._scorer.save_state(ONLY_SLOT) if self._names else None,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if (version := saved.get("version", 1)) > PICKLE_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled with version {version}, and this release "
                f"reads up to {PICKLE_VERSION}; upgrade to the release that wrote it"
            )
        # Version 1 holds the options as an object.
        self._configure(saved["options"] if version > 1 else vars(saved["options"]))
        if saved["names"]:
            self._build(saved["names"], saved["state"])

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        twin = super().clone(new_params)
        if include_attributes and self._names:
            twin._build(self._names, self._scorer.save_state(ONLY_SLOT))
        return twin

    @property
    def _fitted(self) -> Scorer:
        if not self._names:
            raise ValueError(f"this {type(self).__name__} has not learned anything yet")
        return self._scorer

    def _copy(self) -> Self:
        return self.clone(include_attributes=True)

    def _read_usual(self, x: Mapping[Any, Any]) -> bool:
        """Put an event in the reused one-row batch, if it has just a number for each feature."""
        try:
            if len(x) == len(self._names):
                self._write_row(self._row, 0, *self._values_of(x))
                return True
        except (KeyError, AttributeError, struct.error):
            pass
        return False

    def _read(self, x: Mapping[Any, Any]) -> bool:
        """Put any event in that batch, unless there are no features at all."""
        self._add_features(list(x))
        if self._names:
            self._row[0] = np.array([x.get(name) for name in self._names], np.float64)
        return bool(self._names)

    def _run_many(self, X: Any, *, score: bool, learn: bool, **fields: Any) -> Floats:
        """`fields` are optional fields of a Batch, with an entry for each row."""
        for name, field in fields.items():
            if field.shape != (len(X),):
                raise ValueError(f"expected {name} for each of {len(X)} rows: got {field.shape}")
        if not learn and self._would_widen(_names_in(X)):
            return self._copy()._run_parts(X, score, learn, fields)
        return self._run_parts(X, score, learn, fields)

    def _run_parts(self, X: Any, score: bool, learn: bool, fields: dict[str, Any]) -> Floats:
        if _are_dicts(X) and (cuts := self._arrivals(X)):
            scores = []
            for start, end in pairwise([0, *cuts, len(X)]):
                parts = {name: field[start:end] for name, field in fields.items()}
                scores.append(self._run_parts(X[start:end], score, learn, parts))
            return np.concatenate(scores)
        values = self._matrix(X)
        if not values.size:
            return np.full(len(values), np.nan)
        batch = Batch(values, np.zeros(len(values), np.int64), **fields)
        scored = Scored.blank(*values.shape, explain=False)
        self._without_side_effects(partial(self._scorer.run, batch, scored))(score, learn)
        return scored.scores

    def _without_side_effects(self, run: Run) -> Run:
        """Undo what mere scoring moves, or an event scored and then learned would count twice."""
        moved = [array.reshape(-1).view(np.uint8) for array in self._scorer.moved_by_scoring()]

        def guarded(score: bool, learn: bool) -> None:
            copies = [] if learn else [(array, array.copy()) for array in moved]
            run(score, learn)
            for array, copy in copies:
                array[:] = copy

        return guarded if moved else run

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
            self._add_features(list(X.columns))
            given = np.asarray(X.astype(float) if hasattr(X, "astype") else X, np.float64)
            values = np.full((len(given), len(self._names)), np.nan)
            values[:, [self._names.index(name) for name in X.columns]] = given
            return values
        if _are_dicts(X):
            self._add_features(list(X[0]))
            X = [[event.get(name) for name in self._names] for event in X]
        values = np.require(X, np.float64, ["C", "W", "E"])
        if values.ndim == 1:
            values = values.reshape(-1, 1)
        if values.ndim == 2 and values.size and not self._names:
            self._add_features(list(range(values.shape[1])))
        if values.ndim != 2 or (values.size and values.shape[1] != len(self._names)):
            width = len(self._names) or "its"
            raise ValueError(
                f"expected a row of {width} features for each event: got {np.shape(X)}"
            )
        return values

    def _would_widen(self, names: Collection[Hashable]) -> bool:
        """Whether these names add to the model's features, which mere scoring must not."""
        is_new = bool(self._names) and not set(self._names).issuperset(names)
        return is_new and not self._names_the_columns(names)

    def _names_the_columns(self, names: Collection[Hashable]) -> bool:
        """Whether these are the first names for the columns of an array."""
        return self._names == list(range(len(names))) and set(self._names).isdisjoint(names)

    def _add_features(self, names: list[Hashable]) -> None:
        """Make room for the features that are new."""
        known = set(self._names)
        new = [name for name in names if name not in known]
        if not new:
            return
        state = self._scorer.save_state(ONLY_SLOT) if known else None
        if self._names_the_columns(names):
            self._build(names, state)
        else:
            self._build(self._names + new, state, [*range(len(known)), *[BLANK_COLUMN] * len(new)])

    def _build(
        self, names: list[Hashable], state: State | None, columns: list[int] | None = None
    ) -> None:
        """Make the scorer for these features. One that cannot add a column starts afresh."""
        if len(names) > MAX_FEATURES:
            raise ValueError(f"{len(names):,} features are over the limit of {MAX_FEATURES:,}")
        if missing := set(self._options.named_features) - set(map(str, names)):
            raise ValueError(f"the options name features that the event lacks: {sorted(missing)}")
        self._names = names
        self._scorer = self._options.build([Column(str(name)) for name in names])
        self._scorer.reserve(1)
        if state:
            self._scorer.restore_state(ONLY_SLOT, state, columns)
        self._row = np.empty((1, len(names)))
        self._write_row: Any = struct.Struct(f"{len(names)}d").pack_into
        self._values_of: Any = itemgetter(*names) if len(names) > 1 else lambda x: (x[names[0]],)
        self._scored = Scored.blank(1, len(names), explain=False)
        self._score: Any = memoryview(self._scored.scores)  # type: ignore[arg-type]
        self._run_one = self._bind(**self._one)

    def _bind(self, **fields: Any) -> Run:
        """A run over the reused one-row batch, with these of its optional fields."""
        batch = Batch(self._row, ONLY_SLOT, **fields)
        return self._without_side_effects(self._scorer.bind(batch, self._scored))


def _names_in(X: Any) -> Collection[Hashable]:
    return set().union(*X) if _are_dicts(X) else list(getattr(X, "columns", ()))


def _are_dicts(X: Any) -> bool:
    return isinstance(X, Sequence) and len(X) > 0 and isinstance(X[0], Mapping)


def _constructor(options_type: type[ScorerOptions]) -> Callable[..., None]:
    """An `__init__` that takes these options. river reads its signature to clone and to print."""
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        Parameter(name, kind, default=_default_of(field), annotation=field.annotation)
        for name, field in options_type.model_fields.items()
        if name != "type"
    ]
    parameters.sort(key=lambda parameter: parameter.default is not Parameter.empty)
    signature = Signature([Parameter("self", kind), *parameters])

    def __init__(self: Detector, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        del given["self"]
        self._configure(given)

    vars(__init__)["__signature__"] = signature
    return __init__


def _default_of(field: FieldInfo) -> Any:
    return Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
