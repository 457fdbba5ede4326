"""The lone checkpoints of 0.1.0, which hold its scorers, transforms and late labels, open whole."""

import json
import random
import shutil

import pytest

from tests.stored_state.carrying_on import CONFIG, FIXTURES, JSONL_SINKS, records, run_command

STOP = 300


def lines():
    """A fault is under way at STOP."""
    chance = random.Random(0)
    for n in range(STOP + 150):
        fault = STOP - 10 <= n < STOP + 10
        values = {"v": 10 + chance.random() + 1e6 * fault, "w": chance.random()}
        names = {"id": n, "k": n % 2, "card": chance.randrange(5)}
        yield json.dumps({"ts": 1_700_000_000 + 60 * n, "fault": fault, **values, **names})


@pytest.mark.parametrize("name", ["labels", "scorers", "transforms", "windows"])
def test_a_stored_run_carries_on(name, tmp_path):
    stored = FIXTURES / "format-1" / name
    expected = json.loads((stored / "expected.json").read_text())
    shutil.copytree(stored, tmp_path / "state", ignore=shutil.ignore_patterns("*.json"))
    # They have no position in any file, so the input is only what follows them.
    (tmp_path / "in.jsonl").write_text("\n".join([*lines(), ""][STOP:]))
    config = {
        "name": "pipeline",
        "source": {"type": "file", "path": "in.jsonl"},
        "time": "ts",
        "scorer": "gaussian",  # The default of that release.
        "state": {"dir": "state"},
        "sinks": JSONL_SINKS,
    }
    (tmp_path / CONFIG).write_text(json.dumps(config | expected["config"]))
    assert "afresh" not in run_command(tmp_path)
    assert not list(tmp_path.glob("state/set-aside-*"))
    scores = {str(each["seq"]): each["score"] for each in records(tmp_path / "out/scores.jsonl")}
    incidents = [[each["id"], each["status"]] for each in records(tmp_path / "out/incidents.jsonl")]
    assert scores == pytest.approx(expected["scores"], rel=1e-6)
    assert incidents == expected["incidents"]
    assert incidents[0][1] == "resolved", "an incident was open at the stop"
