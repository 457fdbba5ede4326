"""State that an earlier release stored opens whole.

`python -m tests.test_stored_state` writes the fixtures of the current format. Never rewrite those
of a format that has been released.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from stream_outlier.runtime.persistence.checkpoint import FORMAT
from tests.runtime.running import records, run

FIXTURES = Path(__file__).with_name("fixtures")
STOP = 300
SMALL = {"k": 3, "window": 60}
MEMBERS = [
    "gaussian",
    {"type": "gaussian", "covariance": "full"},
    {"type": "knn", **SMALL},
    {"type": "lof", **SMALL},
    {"type": "mahalanobis", "window": 60, "refit_every": 25},
    {"type": "novelty", "window": 60, "means": [4], "changes": [4]},
    "shift",
]
FIXED = {"type": "fixed", "value": 5}
CONFIGS = {
    "scorers": {
        "key": "k",
        "features": ["v", "w"],
        "scorer": {"type": "ensemble", "members": MEMBERS},
    },
    "labels": {
        "features": ["v", "w"],
        "label": {"field": "fault", "id": "id", "wait": 20},
        "scorer": {"type": "labeled_knn", **SMALL},
        "threshold": FIXED,
    },
    "transforms": {
        "features": [
            {"field": "v", "transforms": ["log", "difference"]},
            {"field": "v", "name": "slow", "transforms": [{"type": "moving_mean", "over": 4}]},
            {"field": "ts", "name": "pace", "transforms": ["rate"]},
            {"field": "w", "transforms": ["seasonal"]},
            {"field": "k", "transforms": [{"type": "rarity", "by": "card"}]},
            {"field": "card", "transforms": ["rarity"]},
            {"name": "wait", "transforms": ["since_last"]},
            {"name": "gap", "transforms": [{"type": "since_last", "by": "card"}]},
        ],
        "threshold": {"type": "budget", "incidents": "1/day"},
    },
    "windows": {
        "aggregate": "2m",
        "features": [
            {"aggregate": "count"},
            {"aggregate": "count", "name": "missed", "transforms": ["absence"]},
            {"field": "v", "aggregate": "quantile", "q": 0.9},
        ],
        "threshold": FIXED,
    },
}


def lines():
    """A fault is under way at STOP."""
    chance = random.Random(0)
    for n in range(STOP + 150):
        fault = STOP - 10 <= n < STOP + 10
        values = {"v": 10 + chance.random() + 1e6 * fault, "w": chance.random()}
        names = {"id": n, "k": n % 2, "card": chance.randrange(5)}
        yield json.dumps({"ts": 1_700_000_000 + 60 * n, "fault": fault, **values, **names})


def carry_on(folder, sections):
    run(folder, list(lines()), **sections)
    incidents = [(each["id"], each["status"]) for each in records(folder / "incidents.jsonl")]
    scores = [(each["seq"], each["score"]) for each in records(folder / "scores.jsonl")]
    return {"incidents": [list(each) for each in incidents], "scores": dict(map(_as_json, scores))}


def _as_json(pair):
    return str(pair[0]), pair[1]


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: path.name)
def test_a_stored_run_carries_on(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    shutil.copytree(stored, tmp_path / "state", ignore=shutil.ignore_patterns("*.json"))
    outcome = carry_on(tmp_path, expected["config"])
    assert not list(tmp_path.glob("state/set-aside-*"))
    assert outcome["scores"] == pytest.approx(expected["scores"], rel=1e-6)
    assert outcome["incidents"] == expected["incidents"]
    assert outcome["incidents"][0][1] == "resolved", "an incident was open at the stop"


def test_the_current_format_has_its_fixtures():
    assert {path.name for path in FIXTURES.glob(f"format-{FORMAT}/*")} == set(CONFIGS)


def write_fixtures():
    for name, sections in CONFIGS.items():
        stored = FIXTURES / f"format-{FORMAT}" / name
        stored.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            first, second = Path(scratch, "first"), Path(scratch, "second")
            first.mkdir()
            # Without file sinks, so that the checkpoint names no path of this machine.
            run(first, list(lines())[:STOP], **sections, sinks=[])
            shutil.copy(max(first.glob("state/checkpoint-*")), stored)
            shutil.copytree(stored, second / "state")
            expected = {"config": sections, **carry_on(second, sections)}
        (stored / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_fixtures()
