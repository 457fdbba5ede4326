"""Healthy noise of several kinds, in which every incident is a false alarm."""

import numpy as np

from benchmarks.quality.detection import detect
from benchmarks.quality.recordings import Recording
from stream_outlier.batch import DAY, SECOND

WIDTHS = (1, 8, 50)
DAYS = 14
TIMES = np.arange(0, DAYS * DAY, 300 * SECOND) + np.datetime64("2026-01-05", "us").astype(int)


def _daily_cycle(rng, shape):
    phases = rng.uniform(size=(shape[0], 1))
    return 100 + 50 * np.sin(2 * np.pi * (TIMES % DAY / DAY + phases)) + rng.normal(0, 3, shape)


KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "Student t(3)": lambda rng, shape: rng.standard_t(3, shape),
    "Poisson counts": lambda rng, shape: rng.poisson(5, shape),
    "sparse counts": lambda rng, shape: rng.poisson(0.02, shape),
    "random walk": lambda rng, shape: rng.normal(size=shape).cumsum(axis=1),
    "daily cycle": _daily_cycle,
}


def noise(sections, seeds):
    """The mean number of incidents in a run, warm-up included, by kind and then by width."""
    return {
        kind: {width: _mean_incidents(kind, width, sections, seeds) for width in WIDTHS}
        for kind in KINDS
    }


def _mean_incidents(kind, width, sections, seeds):
    runs = (_recording(kind, width, seed) for seed in range(1, seeds + 1))
    return sum(len(detect(run, sections).alerts) for run in runs) / seeds


def _recording(kind, width, seed):
    columns = KINDS[kind](np.random.default_rng([seed, width]), (width, len(TIMES))).astype(float)
    return Recording(kind, {f"f{index}": column for index, column in enumerate(columns)}, TIMES)
