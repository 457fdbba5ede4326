import subprocess
import sys

import pytest

from stream_outlier.core.pipeline import Pipeline
from stream_outlier.sources.file import tail
from tests.runtime.plant import append, readings, run_files, scores
from tests.runtime.running import records

POISON = 666.0
DIES = """
import ctypes, os, pathlib, re, sys
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.runtime import replay_guard
from tests.runtime.plant import run_files

def apply(self, entry, real=Pipeline.apply):
    if 666 in getattr(entry, "numbers", {"v": []})["v"]:
        eval(sys.argv[2])
    return real(self, entry)

Pipeline.apply, replay_guard._SECONDS_PER_CHUNK = apply, float(sys.argv[3])
run_files(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def poisonous(monkeypatch):
    def apply(self, entry, real=Pipeline.apply):
        results = real(self, entry)
        if POISON in getattr(entry, "numbers", {"v": []})["v"]:
            raise ZeroDivisionError("a bug")
        return results

    monkeypatch.setattr(Pipeline, "apply", apply)


def poisoned(key, seconds, at):
    rows = readings(key, seconds)
    rows[at]["v"] = POISON
    return rows


def set_aside(folder):
    (path,) = folder.glob("*.state/set-aside-entry-*")
    return records(path)


@pytest.mark.usefixtures("poisonous")
@pytest.mark.parametrize("files", [1, 3])
def test_an_entry_that_raises_is_set_aside_whole(tmp_path, monkeypatch, caplog, files):
    monkeypatch.setattr(tail, "CHUNK_BYTES", 2_000)
    append(tmp_path / "log0.csv", poisoned("a", range(600), at=300))
    for number in range(1, files):
        append(tmp_path / f"log{number}.csv", readings(f"k{number}", range(600)))
    with pytest.raises(ZeroDivisionError):
        run_files(tmp_path)
    run_files(tmp_path)
    letters = set_aside(tmp_path)
    assert "ZeroDivisionError: a bug" in caplog.text
    assert {letter["header"] for letter in letters} == {"ts,k,v\n"}
    assert any(letter["raw"].endswith(str(POISON)) for letter in letters)
    assert len(scores(tmp_path)) == 600 * files - len(letters) > 400 * files


@pytest.mark.parametrize(
    ("death", "seconds", "starts", "cause"),
    [
        ("ctypes.string_at(0)", 60, 1, "Segmentation fault"),
        ("re.match('(a+)+b', 'a' * 99)", 3, 1, "Timeout"),
        ("os.kill(os.getpid(), 9)", 60, 2, "killed in it twice"),
    ],
    ids=["crash", "hang", "out of memory"],
)
@pytest.mark.usefixtures("poisonous")
def test_an_entry_that_ends_the_process_is_set_aside(
    tmp_path, caplog, death, seconds, starts, cause
):
    append(tmp_path / "log.jsonl", readings("a", range(10)))
    run_files(tmp_path)
    append(tmp_path / "log.jsonl", poisoned("a", range(10, 15), at=2))
    with pytest.raises(ZeroDivisionError):
        run_files(tmp_path)
    for _ in range(starts):
        command = [sys.executable, "-c", DIES, tmp_path, death, str(seconds)]
        assert subprocess.run(command, check=False, timeout=120).returncode
    append(tmp_path / "log.jsonl", readings("a", range(15, 20)))
    run_files(tmp_path)
    assert cause in caplog.text
    assert (len(scores(tmp_path)), len(set_aside(tmp_path))) == (15, 5)


def test_one_kill_during_a_replay_sets_nothing_aside(tmp_path):
    append(tmp_path / "log.jsonl", poisoned("a", range(10), at=2))
    run_files(tmp_path, turns=2, crash=True)
    command = [sys.executable, "-c", DIES, tmp_path, "os.kill(os.getpid(), 9)", "60"]
    assert subprocess.run(command, check=False, timeout=120).returncode == -9
    run_files(tmp_path)
    assert (len(scores(tmp_path)), list(tmp_path.glob("*.state/set-aside-*"))) == (10, [])
