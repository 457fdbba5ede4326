"""The scorers for use in Python. Their parameters are the options of the same name in a config."""

from collections.abc import Mapping
from typing import Any, Literal, cast

import numpy as np

from stream_outlier.batch import Floats
from stream_outlier.estimators.base import Detector
from stream_outlier.scorers.gaussian import GaussianOptions, GaussianScorer
from stream_outlier.scorers.knn import KNNOptions
from stream_outlier.scorers.labeled_knn import LabeledKNNOptions
from stream_outlier.scorers.lof import LOFOptions
from stream_outlier.scorers.mahalanobis import MahalanobisOptions
from stream_outlier.scorers.parts.neighbours import NeighbourOptions, NeighbourScorer


class _Elliptical(Detector):
    """A detector whose model is a mean and a covariance."""

    @property
    def mean(self) -> Floats:
        return self._features["centre"].copy()  # type: ignore[no-any-return]

    @property
    def variance(self) -> Floats:
        """Of each feature. It is never below the square of the feature's smallest step."""
        return self._features["spread"] ** 2  # type: ignore[no-any-return]

    @property
    def covariance_matrix(self) -> Floats:
        spreads, models = self._features["spread"], self._fitted.arrays.get("models")
        correlation = np.eye(len(spreads)) if models is None else models[0, 0].copy()
        np.fill_diagonal(correlation, 1.0)
        return correlation * np.outer(spreads, spreads)  # type: ignore[no-any-return]

    @property
    def _features(self) -> Any:
        return self._fitted.arrays["features"][0]


class Gaussian(_Elliptical):
    """The distance from a running mean, in sigmas.

    >>> detector = Gaussian(half_life=None, clip=None)
    >>> detector.learn_many([19.0, 20.0, 21.0, 24.0] * 25)
    >>> round(detector.score_one({"temperature": 40.0}), 1)
    10.2
    """

    def __init__(
        self,
        covariance: Literal["diagonal", "full"] = "diagonal",
        half_life: float | None = 1_000,
        clip: float | None = 4,
    ) -> None:
        super().__init__(GaussianOptions(covariance=covariance, half_life=half_life, clip=clip))

    def log_density_many(self, X: Any) -> Floats:
        """The log of the model's density at each row."""
        scores = self.score_many(X)
        return cast(GaussianScorer, self._fitted).peak_log_density(0) - scores**2 / 2


class Mahalanobis(_Elliptical):
    """The distance from a robust fit to the latest events, which anomalies cannot pull over.

    >>> rng = np.random.default_rng(0)
    >>> detector = Mahalanobis()
    >>> detector.learn_many(rng.normal(size=(1000, 2)) + 30 * (rng.random((1000, 1)) < 0.2))
    >>> (detector.score_many([[0, 0], [30, 30]]) > 5).tolist()
    [False, True]
    """

    def __init__(self, window: int = 1_000, refit_every: int = 250, support: float = 0.7) -> None:
        super().__init__(
            MahalanobisOptions(window=window, refit_every=refit_every, support=support)
        )


class _Neighbours(Detector):
    _options_type: type[NeighbourOptions]

    def __init__(
        self,
        k: int = 20,
        window: int = 1_000,
        metric: Literal["euclidean", "manhattan"] = "euclidean",
        scale: Literal["robust", "none"] | None = "robust",
    ) -> None:
        given = {"k": k, "window": window, "metric": metric, "scale": scale or "none"}
        super().__init__(self._options_type.model_validate(given))

    def score_window(self) -> Floats:
        """Each point in the window against the others, oldest first."""
        return cast(NeighbourScorer, self._fitted).score_window(0)


class KNN(_Neighbours):
    """The distance to the k-th nearest of the latest events.

    >>> detector = KNN(k=1, scale="none")
    >>> detector.learn_many([0.0, 1.0, 5.0])
    >>> detector.score_window().tolist()
    [1.0, 1.0, 4.0]
    """

    _options_type = KNNOptions


class LOF(_Neighbours):
    """The local outlier factor among the latest events. About 1 is ordinary.

    >>> detector = LOF(k=2, metric="manhattan", scale="none")
    >>> detector.learn_many([[0, 0], [0, 1], [1, 1], [1, 0], [5, 0]])
    >>> detector.score_window().tolist()
    [1.0, 1.0, 1.0, 1.0, 4.5]
    """

    _options_type = LOFOptions


class LabeledKNN(_Neighbours):
    """The log odds of an anomaly among the nearest events. `y` is true or 1 for an anomaly.

    >>> detector = LabeledKNN(k=1)
    >>> detector.learn_many([0, 1, 2, 10, 11], y=[0, 0, 0, 1, 1])
    >>> (detector.score_window() > 0).tolist()
    [False, False, False, True, True]
    """

    _options_type = LabeledKNNOptions

    def __init__(
        self,
        k: int = 5,
        window: int = 1_000,
        metric: Literal["euclidean", "manhattan"] = "euclidean",
        scale: Literal["robust", "none"] | None = "robust",
    ) -> None:
        super().__init__(k, window, metric, scale)

    @property
    def _supervised(self) -> bool:
        return True

    def learn_one(self, x: Mapping[Any, Any], y: float | None = None) -> None:
        self._label[0] = y or 0
        super().learn_one(x)

    def learn_many(self, X: Any, y: Any = None) -> None:
        self._run_many(X, score=False, learn=True, labels=_labels(y))

    def score_learn_many(self, X: Any, y: Any = None) -> Floats:
        """Score each row, and only then learn it with its label."""
        return self._run_many(X, score=True, learn=True, labels=_labels(y))


def _labels(y: Any) -> Floats | None:
    return None if y is None else np.array(y, np.float64)
