import gzip
import json

import polars as pl
import pytest

from stream_outlier.analysis.replay import replay
from stream_outlier.runtime.inputs import open_inputs
from stream_outlier.runtime.ordering import external_sort
from stream_outlier.runtime.ordering.probe import find_disorder
from stream_outlier.runtime.totals import RunSummary
from stream_outlier.sources import finite_files
from stream_outlier.sources.file import tail
from tests.runtime.plant import append, incidents, readings, run_files, scores
from tests.runtime.running import CrashError, config, records

SINKS = [
    {"type": "jsonl", "path": f"{emit}.jsonl", "emit": emit}
    for emit in ("scores", "anomalies", "incidents")
]


def by_time(keys=3, seconds=range(0, 86_400, 60), clocks=None):
    streams = [readings(f"s{k}", seconds, clocks[k] if clocks else 0) for k in range(keys)]
    return [row for rows in zip(*streams, strict=True) for row in rows]


def by_key(rows):
    return sorted(rows, key=lambda row: row["k"])


def newest_first(rows):
    return rows[::-1]


@pytest.fixture(scope="module")
def rows():
    """A day with a fault in one sensor, a silence of another, and a row with no number."""
    day = by_time()
    for row in day[3_002:3_032:3]:
        row["v"] += 20
    day[100]["v"] = ""
    return [row for at, row in enumerate(day) if not (row["k"] == "s1" and 1_500 < at < 2_000)]


@pytest.mark.parametrize("windows", [{}, {"aggregate": "5m"}])
@pytest.mark.parametrize(("order", "name"), [(by_key, "log.csv"), (newest_first, "log.jsonl")])
def test_a_run_gives_what_it_gives_in_order_of_time(
    tmp_path, monkeypatch, rows, order, name, windows
):
    monkeypatch.setattr(finite_files, "CHUNK_BYTES", 4_000)
    monkeypatch.setattr(finite_files.read_block, "__defaults__", (4_000,))
    monkeypatch.setattr(external_sort, "_RUN_BYTES", 30_000)
    monkeypatch.setattr(external_sort, "_BLOCKS_IN_RUN", 4)
    outputs = []
    for folder, given in ((tmp_path / "time", rows), (tmp_path / "other", order(rows))):
        folder.mkdir()
        append(folder / name, given)
        run_files(folder, state=None, sinks=SINKS, dead_letter="dead", **windows)
        (letter,) = records(folder / "dead")
        lines = (folder / name).read_text().splitlines()
        assert lines[int(letter["place"].rpartition(":")[2]) - 1] == letter["raw"]
        outputs.append((scores(folder), records(folder / "anomalies.jsonl"), incidents(folder)))
    assert {each["kind"] for each in outputs[0][2]} == {"anomaly", "silence"}
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("order", [by_key, newest_first])
@pytest.mark.parametrize("ending", ["none", "stop", "kill", "kill while scoring"])
def test_a_run_with_state_does_too(tmp_path, monkeypatch, rows, order, ending):
    monkeypatch.setattr(tail, "CHUNK_BYTES", 10_000)
    for folder, given in ((tmp_path / "time", rows), (tmp_path / "other", order(rows))):
        folder.mkdir()
        append(folder / "log.csv", given)
    run_files(tmp_path / "time")
    if ending in ("stop", "kill"):
        run_files(folder, turns=4, crash=ending == "kill", state={"every": "1ms"})
    elif ending != "none":
        with monkeypatch.context() as patch:
            patch.setattr(RunSummary, "add", crash_after_some_events)
            assert 0 < run_files(folder, state={"every": "1ms"}).events < len(rows) / 2
    for _ in range(2):
        run_files(folder)
    assert scores(folder) == scores(tmp_path / "time")
    assert incidents(folder) == incidents(tmp_path / "time")


def crash_after_some_events(summary, results):
    summary.events += len(results)
    if summary.events > 500:
        raise CrashError


def test_a_change_of_config_within_a_sort_loses_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "CHUNK_BYTES", 10_000)
    append(tmp_path / "log.csv", by_key(given := by_time()))
    run_files(tmp_path, turns=4)
    run_files(tmp_path, memory="512MiB")
    found = [(each["time"], each["key"]["k"]) for each in scores(tmp_path)]
    assert len(found) == len(set(found)) == len(given)


@pytest.mark.parametrize("kind", ["gz", "parquet", "a file for each key"])
def test_a_backtest_does_too(tmp_path, rows, kind):
    rows = [row for row in rows if row["v"]]
    append(tmp_path / "log.jsonl", rows)
    if kind == "gz":
        text = "".join(f"{json.dumps(row)}\n" for row in by_key(rows))
        (tmp_path / "other.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    elif kind == "parquet":
        pl.DataFrame(newest_first(rows)).write_parquet(tmp_path / "other.parquet")
    else:
        for key in ("s0", "s1", "s2"):
            append(tmp_path / f"other-{key}.csv", [row for row in rows if row["k"] == key])
    settings = config(tmp_path, key="k", scorer="gaussian")
    expected = replay(settings, [tmp_path / "log.jsonl"])
    found = replay(settings, sorted(tmp_path.glob("other*")))
    assert found.times.tolist() == expected.times.tolist()
    assert found.incidents == expected.incidents != []


@pytest.mark.parametrize(
    ("make", "disorder"),
    [
        (by_time, None),
        (lambda: by_time(clocks=(0, -3_600, -86_400)), None),
        (lambda: by_time(5_000, range(4), [-key for key in range(5_000)]), None),
        (lambda: readings("a", [*range(5_000), *range(1_400, 9_000)]), None),
        (lambda: by_key(by_time(32, range(1_000))), "sorted by key"),
        (lambda: by_key(by_time(4_000, range(5))), "sorted by key"),
        (lambda: by_key(newest_first(by_time())), "newest first"),
    ],
    ids=["in order", "wrong clocks", "many clocks", "autumn", "long", "short", "both"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_input_in_another_order_is_sorted(tmp_path, make, disorder, encoding):
    append(path := tmp_path / "log.csv", make())
    path.write_text(path.read_text(), encoding)
    settings = config(
        tmp_path, key="k", source={"type": "file", "path": "log.csv", "encoding": encoding}
    )
    assert find_disorder(open_inputs([path], settings).excerpts(), settings, None) == disorder
