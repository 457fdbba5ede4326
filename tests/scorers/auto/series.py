"""Seeded series with noise of deviation 1, and a way to watch them through the pipeline."""

import io
from itertools import pairwise

import numpy as np

from stream_outlier.core.pipeline import Pipeline
from tests.streams import as_matrix, join, pipeline_for, table_of

MINUTE, HOUR, DAY = 60, 3_600, 86_400
MIDNIGHT = 6_400
"""The first one in UTC, in the seconds that `table_of` takes."""


def stamps(days, step=5 * MINUTE):
    return MIDNIGHT + np.arange(0, days * DAY, step)


def hours(times):
    return (times - MIDNIGHT) % DAY / HOUR


def between(times, first_day, last_day):
    return (times >= MIDNIGHT + first_day * DAY) & (times < MIDNIGHT + last_day * DAY)


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(100, 1, shape)


def cycle(times, height=20):
    return -height * np.cos(2 * np.pi * hours(times) / 24)


def job(times, height=40, hour=3):
    return height * ((hours(times) >= hour) & (hours(times) < hour + 0.5))


def eventful(times, width=1, seed=0):
    """Four weeks with a pattern, a job that fails once, spikes, an outage and an accepted shift."""
    values = noise((len(times), width), seed)
    values[:, 0] += cycle(times) + job(times) * ~between(times, 25, 26)
    values[:, 1:] += 2 * (noise((len(times), 1), seed + 100) - 100)
    values[:: len(times) // 7, -1] += 60
    values[between(times, 9.5, 9.8), 0] -= 50
    values[between(times, 15.3, 19.6), -1] += 45
    return values


def watcher(width=1, **sections):
    """Only anomalies open incidents."""
    defaults = {"time": "ts", "incidents": {"silence": False, "stuck": False}}
    return pipeline_for(width, **defaults | sections)


def watch(values, times=None, **sections):
    values = as_matrix(values)
    times = MINUTE * np.arange(len(values)) if times is None else times
    return watcher(values.shape[1], **sections).process_table(table_of(values, times=times))


def restarted(pipeline, config=None):
    stored = io.BytesIO()
    np.savez(stored, **pipeline.dump())
    stored.seek(0)
    successor = Pipeline(config or pipeline.config)
    with np.load(stored) as arrays:
        assert successor.load(dict(arrays)) == []
    return successor


def in_pieces(pipeline, values, times, keys=None, *, restart, pieces=25):
    cuts = np.random.default_rng(0).choice(np.arange(1, len(values)), pieces, replace=False)
    parts = []
    for start, end in pairwise([0, *sorted(cuts), len(values)]):
        part = slice(start, end)
        table = table_of(values[part], None if keys is None else keys[part], times[part])
        parts.append(pipeline.process_table(table))
        pipeline = restarted(pipeline) if restart else pipeline
    return join(parts)
