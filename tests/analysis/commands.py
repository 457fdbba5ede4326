"""Call the commands, in this process where that is enough, since a start costs a second."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from typer.testing import CliRunner

from stream_outlier.cli import app

START = 1_700_000_000


def call(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def figures(*arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(call(*arguments, "--json"), parse_constant=refuse)


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "stream_outlier", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run(*arguments, emit, **options):
    done = spawn("run", *arguments, "--emit", emit, **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def config(path="config.yaml", **sections):
    Path(path).write_text(yaml.safe_dump(sections), encoding="utf-8")
    return path


def fixed(value):
    return {"type": "fixed", "value": value}


def table(path="events.csv", **columns):
    pl.DataFrame(columns).write_csv(path)
    return path


def sensors(rows=4_000, keys=1, faults=0.02, seed=0):
    """Columns of readings a minute apart, with labelled faults of which some are faint."""
    random = np.random.default_rng(seed)
    faulty = random.random(rows) < faults
    return {
        "ts": START + np.arange(rows) // keys * 60,
        "unit": [f"unit-{row % keys}" for row in range(rows)],
        "x": random.normal(size=rows) + faulty * random.normal(4, 2, rows),
        "y": random.normal(size=rows),
        "label": faulty.astype(int),
    }
