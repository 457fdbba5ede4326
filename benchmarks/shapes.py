"""Every scorer over many shapes and kinds of data, through each interface that Python has.

Name tables or scorers to time only those, as in `python -m benchmarks.shapes pipeline lof`.
"""

from benchmarks.timing import rate_of, use_one_core

use_one_core()

import itertools
import sys
from dataclasses import dataclass

import numpy as np

from stream_outlier import KNN, LOF, Auto, Gaussian, LabeledKNN, Mahalanobis, Pipeline
from stream_outlier.config import Config

RNG = np.random.default_rng(0)
SECTIONS = {
    "auto": {"scorer": {"type": "auto"}},
    "gaussian": {"scorer": {"type": "gaussian"}},
    "full": {"scorer": {"type": "gaussian", "covariance": "full"}},
    "mahalanobis": {"scorer": {"type": "mahalanobis"}},
    "knn": {"scorer": {"type": "knn"}},
    "lof": {"scorer": {"type": "lof"}},
    "labeled_knn": {"scorer": {"type": "labeled_knn"}, "label": "label"},
    "novelty": {"preset": "metrics", "scorer": {"type": "novelty"}},
    "sensors": {"preset": "sensors"},
    "transactions": {"preset": "transactions"},
}
DETECTORS = {
    "auto": Auto,
    "gaussian": Gaussian,
    "full": lambda: Gaussian("full"),
    "mahalanobis": Mahalanobis,
    "knn": KNN,
    "lof": LOF,
    "labeled_knn": LabeledKNN,
}
WINDOWS = dict.fromkeys(("mahalanobis", "knn", "lof", "labeled_knn"), 1_000) | {"novelty": 8_192}
DRAWS = {
    "normal": lambda size: RNG.normal(size=size),
    "drifting": lambda size: RNG.normal(size=size).cumsum(axis=0),
    "sorted": lambda size: np.sort(RNG.normal(size=size), axis=0),
    "5 distinct rows": lambda size: RNG.normal(size=(5, size[1]))[RNG.integers(5, size=size[0])],
    "small counts": lambda size: RNG.poisson(0.3, size).astype(float),
    "5% blanks": lambda size: np.where(RNG.random(size) < 0.05, np.nan, RNG.normal(size=size)),
}


@dataclass(frozen=True)
class Shape:
    features: int = 8
    window: int | None = None
    data: str = "normal"
    keys: int = 1
    batch: int = 2_000
    every: int = 1
    """Seconds from one event to the next."""

    def __str__(self):
        changed = [name for name, value in vars(self).items() if value != getattr(Shape, name)]
        return ", ".join(f"{name} {getattr(self, name)}" for name in changed) or "the defaults"

    def draw(self, scorer):
        """Rows that fill the windows, or as far as 300,000 do, and three sets of rows to time."""
        filling = min(self.keys * (100 + (self.window or WINDOWS.get(scorer, 1_000))), 300_000)
        timed = max(self.batch, 1_000)
        values = DRAWS[self.data]((filling + 3 * timed, self.features))
        return values[:filling], np.split(values[filling:], 3)


SIZES = [
    *(Shape(features=features) for features in (1, 8, 20, 200)),
    *(Shape(window=window) for window in (50, 5_000, 50_000)),
]
KINDS = [*(Shape(data=data) for data in list(DRAWS)[1:]), Shape(features=200, data="5% blanks")]
TRAFFIC = [
    *(Shape(keys=keys) for keys in (100, 100_000)),
    *(Shape(batch=batch) for batch in (1, 100, 100_000)),
    *(Shape(every=every) for every in (3_600, 86_400)),
]


def dicts(values):
    return [{f"f{index}": value for index, value in enumerate(row)} for row in values.tolist()]


def rate_over(parts, work):
    remaining = iter(parts)
    return rate_of(lambda: work(next(remaining)), sum(map(len, parts)) / len(parts), len(parts))


def filled_detector(scorer, shape):
    filling, parts = shape.draw(scorer)
    detector = DETECTORS[scorer](**{"window": shape.window} if shape.window else {})
    detector.score_learn_many(filling)
    return detector, parts


def arrays(scorer, shape):
    detector, parts = filled_detector(scorer, shape)
    return rate_over(parts, detector.score_learn_many)


def one_event(scorer, shape):
    detector, parts = filled_detector(scorer, shape)

    def work(events):
        for event in events:
            detector.score_one(event)
            detector.learn_one(event)

    return rate_over([dicts(part) for part in parts], work)


def pipeline(scorer, shape):
    """From dicts with a time and a key to results, with the threshold and the incidents."""
    names, numbers = [f"f{index}" for index in range(shape.features)], itertools.count()
    sections = SECTIONS[scorer] | {"features": names, "key": "key", "time": "ts"}
    if shape.window:
        sections["scorer"] = sections["scorer"] | {"window": shape.window}
    core = Pipeline(Config.model_validate(sections))

    def events(values):
        return [
            event
            | {"key": number % shape.keys, "label": number % 97 == 0}
            | {"ts": 1.8e9 + number * shape.every}
            for event, number in zip(dicts(values), numbers, strict=False)
        ]

    def work(stream):
        for start in range(0, len(stream), shape.batch):
            core.process(stream[start : start + shape.batch])

    filling, parts = shape.draw(scorer)
    for part in np.array_split(filling, 1 + filling.size // 100_000):
        core.process(events(part))
    return rate_over([events(part) for part in parts], work)


TABLES = {
    arrays: (DETECTORS, SIZES + KINDS),
    one_event: (DETECTORS, SIZES),
    pipeline: (SECTIONS, SIZES + KINDS + TRAFFIC),
}


def chosen(names):
    return [name for name in names if name in sys.argv] or list(names)


def main():
    for measure, (scorers, shapes) in TABLES.items():
        if measure.__name__ not in chosen([each.__name__ for each in TABLES]):
            continue
        scorers = chosen(scorers)
        print(f"{measure.__name__ + ', thousands/s':<30}", *(f"{name:>12}" for name in scorers))
        for shape in shapes:
            fits = [not shape.window or name in WINDOWS for name in scorers]
            rates = (
                f"{measure(name, shape) / 1e3:>12,.1f}" if fit else " " * 12
                for name, fit in zip(scorers, fits, strict=True)
            )
            print(f"{shape!s:<30}", *rates, flush=True)


if __name__ == "__main__":
    main()
