"""Synthetic streams for the checks, and pipelines that read them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_outlier.batch import Floats
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline

Setup = Mapping[str, Any]
"""The `scorer` and `threshold` sections of a config, or either one."""
EventDicts = list[dict[str, Any]]

FEATURES = ["f0", "f1", "f2"]
SIZE = 700
_START = 1_700_000_000


def pipeline_for(setup: Setup, **sections: Any) -> Pipeline:
    fields = {"features": FEATURES, "key": "key", "time": "time", "label": "label"}
    return Pipeline(Config.model_validate({**fields, **setup, **sections}))


def plain_events(values: Floats) -> EventDicts:
    """An event for each row of values, a minute apart, with one key and no anomalous label."""
    return [
        {"key": "a", "time": _START + 60 * number, "label": 0}
        | {name: value for name, value in zip(FEATURES, row, strict=True) if value == value}
        for number, row in enumerate(values.tolist())
    ]


def awkward_events(seed: int, *, ties: bool = True) -> EventDicts:
    """Three keys with spikes, a lasting fault, blanks, copies and timestamps out of order."""
    rng, width = np.random.default_rng(seed), len(FEATURES)
    values = rng.normal(size=(SIZE, width)) @ rng.normal(size=(width, width))
    values[rng.random(SIZE) < 0.01, 0] += 40
    values[400:550, 1] += 30
    values[rng.random(SIZE) < 0.03, 1] = np.nan
    if ties:
        values[:, 2] = values[:, 2].round()
        values[: rng.integers(300), 2] = 0
        values[200:240] = values[200]
    events = plain_events(values)
    keys = rng.choice(["a", "b", "c"], SIZE, p=[0.6, 0.3, 0.1]).tolist()
    for event, key, jitter in zip(events, keys, rng.integers(-90, 90, SIZE).tolist(), strict=True):
        event.update(key=key, time=event["time"] + jitter, label=int(event["f0"] > 2))
    return events


def cut_at_random(events: EventDicts, seed: int) -> list[EventDicts]:
    """The events in a dozen batches or so."""
    cuts = np.unique(np.random.default_rng(seed).integers(1, len(events), 12)).tolist()
    return [events[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
