"""Pipelines from plain options, and weeks of traffic that follows a local clock."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from stream_outlier.batch import SECOND
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from tests.streams import START

ZONE = "Europe/Berlin"
WEEKDAYS = np.array([1.05, 1.0, 1.0, 1.0, 0.9, 0.5, 0.35])


def pipeline_of(*features, **sections):
    return Pipeline(Config.model_validate({"time": "t", "features": features, **sections}))


def calendar(first_day, days, every):
    """Seconds from START, with the local hour and weekday of each."""
    start = datetime.fromisoformat(first_day).replace(tzinfo=ZoneInfo(ZONE)).timestamp()
    seconds = np.arange(int(start), int(start) + days * 86_400, every)
    local = pl.from_epoch(pl.Series(seconds)).dt.replace_time_zone("UTC").dt.convert_time_zone(ZONE)
    hours = local.dt.hour().to_numpy() + local.dt.minute().to_numpy() / 60
    return seconds - START // SECOND, hours, local.dt.weekday().to_numpy() - 1


def office_hours(hours, ramp=1.0):
    """From 0 at night to 1 by day, rising from 08:00 and falling from 18:00."""
    return np.clip((hours - 8) / ramp, 0, 1) * np.clip((21 - hours) / 3, 0, 1)


def requests(rng, hours, weekdays, ramp=1.0, wobble=0.03):
    """Counts of 40 by night and 1,000 by day, less at weekends, and no two days quite alike."""
    days = np.cumsum(np.diff(weekdays, prepend=weekdays[0]) != 0)
    moods = rng.normal(1, wobble, days[-1] + 1)[days]
    return rng.poisson(40 + 960 * office_hours(hours, ramp) * WEEKDAYS[weekdays] * moods) * 1.0
