"""Made-up input, and what inference makes of it."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from stream_outlier.analysis.inference.choices import Overrides
from stream_outlier.analysis.inference.draft import draft_config
from tests.analysis.commands import START, call

ROWS = 600


def noise(rows=ROWS, seed=0):
    return np.random.default_rng(seed).normal(20, 1, rows).round(3)


def minutes(rows=ROWS):
    return START + 60 * np.arange(rows)


def arrivals(rows=ROWS, mean=60, seed=1):
    return START + np.random.default_rng(seed).exponential(mean, rows).cumsum().round()


def stamps(pattern, rows=ROWS, hours=1):
    first = datetime(2026, 4, 3, tzinfo=UTC)
    return [(first + timedelta(hours=hours * row)).strftime(pattern) for row in range(rows)]


def pick(values, rows=ROWS, seed=2, **options):
    return np.random.default_rng(seed).choice(values, rows, **options)


def lines(path, texts):
    Path(path).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path


def chosen(path, **given):
    draft = draft_config(Path(path), Overrides(**given))
    return {section: choice.value for section, choice in draft.choices.items()}


def detector(choices):
    (name,) = (choices[section] for section in ("scorer", "preset") if section in choices)
    return name


def incidents(*arguments):
    records = map(json.loads, call("scan", *arguments, "--json").splitlines())
    return [record for record in records if record["status"] == "firing"]


def second_of(incident):
    return datetime.fromisoformat(incident["started"]).timestamp()
