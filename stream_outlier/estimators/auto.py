"""`auto` as an estimator, which is the one that takes times."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from stream_outlier.batch import Floats, Ints
from stream_outlier.estimators.base import Detector
from stream_outlier.estimators.times import stamp_of, stamps_of
from stream_outlier.model.state import State
from stream_outlier.scorers.auto import AutoOptions


class Auto(Detector, options=AutoOptions):
    """How far a series is from its forecast, pattern and level. A score above 1 is an anomaly.

    Times are datetimes or seconds since 1970. Without them it goes by the count of events, and
    learns no daily or weekly pattern.

    >>> hours = np.arange(24 * 30)
    >>> load = 50 + 40 * (hours % 24 == 3) + np.random.default_rng(0).normal(size=len(hours))
    >>> detector = Auto()
    >>> detector.learn_many(load[:-21], times=3600 * hours[:-21])
    >>> [detector.score_one({"load": each}, t=3600 * hours[-21]) > 1 for each in (90, 200)]
    [False, True]
    """

    def score_one(self, x: Mapping[Any, Any], t: Any = None) -> float:
        self._set_time(t)
        return super().score_one(x)

    def learn_one(self, x: Mapping[Any, Any], t: Any = None) -> None:
        self._set_time(t)
        super().learn_one(x)

    def score_learn_many(self, X: Any, times: Any = None) -> Floats:
        return self._run_many(X, score=True, learn=True, **_times(times))

    def score_many(self, X: Any, times: Any = None) -> Floats:
        return self._run_many(X, score=True, learn=False, **_times(times))

    def learn_many(self, X: Any, times: Any = None) -> None:
        self._run_many(X, score=False, learn=True, **_times(times))

    def _configure(self, options: dict[str, Any]) -> None:
        super()._configure(options)
        self._stamp, self._timed = np.zeros(1, np.int64), False

    def _set_time(self, time: Any) -> None:
        self._timed = time is not None
        if self._timed:
            self._stamp[0] = stamp_of(time)

    def _copy(self) -> Self:
        twin = super()._copy()
        twin._stamp[:], twin._timed = self._stamp, self._timed
        return twin

    def _build(
        self, names: list[Hashable], state: State | None, columns: list[int] | None = None
    ) -> None:
        super()._build(names, state, columns)
        runs = self._run_one, self._bind(times=self._stamp)
        self._run_one = lambda score, learn: runs[self._timed](score, learn)


def _times(times: Any) -> dict[str, Ints]:
    return {} if times is None else {"times": stamps_of(times)}
