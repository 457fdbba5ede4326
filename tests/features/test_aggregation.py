import numpy as np
import polars as pl
import pytest

from stream_outlier.batch import SECOND
from tests.features.traffic import pipeline_of
from tests.streams import START, join, openings, table_of

MINUTE = 40
"""Seconds from START to the start of a minute."""
COUNT = {"name": "n", "aggregate": "count"}
YEARS = 75 * 365 * 86_400


def arrivals(minutes, per_minute=100, seed=0):
    size = minutes * per_minute
    return MINUTE + np.sort(np.random.default_rng(seed).uniform(0, minutes * 60, size))


def at(times, keys=None):
    return table_of(np.ones(len(times)), keys, times)


def whole(pipeline, table):
    return join([pipeline.process_table(table), pipeline.finish()])


def windows(results):
    return pl.DataFrame(
        [results.event(row) for row in range(len(results))], infer_schema_length=None
    )


def minutes_of(results):
    return ((results.times - START - MINUTE * SECOND) // (60 * SECOND)).tolist()


def test_every_aggregate_equals_polars():
    rng = np.random.default_rng(0)
    times = np.clip(arrivals(120, 20) + rng.uniform(-8, 8, 2_400), MINUTE, MINUTE + 7_199)
    events = pl.DataFrame(
        {
            "t": (START + times * SECOND).astype(np.int64),
            "k": rng.choice(list("abc"), 2_400, p=[0.8, 0.15, 0.05]),
            "v": pl.Series(np.where(rng.random(2_400) < 0.1, np.nan, rng.normal(size=2_400))),
            "status": rng.choice([200, 404, 503], 2_400),
            "y": rng.choice([0, 1], 2_400, p=[0.97, 0.03]),
        }
    ).fill_nan(None)
    v, errors = pl.col("v"), {"status": {"min": 500}}
    features = {
        "n": ({"aggregate": "count"}, pl.len()),
        "5xx": ({"aggregate": "count", "where": errors}, (pl.col("status") >= 500).sum()),
        "share": ({"aggregate": "share", "where": errors}, (pl.col("status") >= 500).mean()),
        "sum": ({"field": "v", "aggregate": "sum"}, v.sum()),
        "mean": ({"field": "v"}, v.mean()),
        "ok": ({"field": "v", "where": {"status": 200}}, v.filter(pl.col("status") == 200).mean()),
        "min": ({"field": "v", "aggregate": "min"}, v.min()),
        "max": ({"field": "v", "aggregate": "max"}, v.max()),
        "p90": ({"field": "v", "aggregate": "quantile", "q": 0.9}, v.quantile(0.9, "linear")),
    }
    named = [{"name": name, **options} for name, (options, _) in features.items()]
    pipeline = pipeline_of(*named, aggregate="1m", key="k", label="y")
    results = join([pipeline.process(events.to_dicts()), pipeline.finish()])
    assert (results.read, results.rejected) == (2_400, [])

    got = windows(results).with_columns(t=results.times, y=results.labels).sort("t", "k")
    expected = events.group_by(pl.col("t") // 60_000_000 * 60_000_000, "k").agg(
        pl.col("y").max(), **{name: query for name, (_, query) in features.items()}
    )
    np.testing.assert_allclose(
        got.filter(pl.col("n") > 0).select("t", "y", *features).to_numpy(),
        expected.sort("t", "k").select("t", "y", *features).to_numpy(),
        rtol=1e-12,
        atol=1e-12,
    )
    empty = got.filter(pl.col("n") == 0).select(*features).unique()
    assert empty.rows() == [(0, 0, None, 0, None, None, None, None, None)]
    assert (got.filter(k="c")["t"].diff().drop_nulls() == 60 * SECOND).all()


def test_a_busy_windows_quantile_is_within_the_stated_error():
    times = arrivals(40, 10_000)
    ranks = (times - MINUTE) % 60 / 60
    pipeline = pipeline_of({"field": "f0", "aggregate": "quantile", "q": 0.95}, aggregate="1m")
    errors = windows(whole(pipeline, table_of(ranks, times=times)))["f0"].to_numpy() - 0.95
    assert np.sqrt(np.mean(errors**2)) < 0.01


@pytest.mark.parametrize("size", [1, 64, 65, 700, 1_024])
def test_quantiles_are_exact_across_a_restart(size):
    values = np.random.default_rng(size).normal(size=(2 * size, 2))
    features = [{"field": f"f{n}", "aggregate": "quantile", "q": 0.3} for n in range(2)]
    before, after = (pipeline_of(*features, aggregate="1m", key="k") for _ in range(2))
    keys, times = np.arange(2 * size) % 2, np.full(2 * size, MINUTE)
    before.process_table(table_of(values[:size], keys[:size], times[:size]))
    after.load(before.dump())
    found = windows(whole(after, table_of(values[size:], keys[size:], times[size:])))
    expected = np.quantile(values.reshape(size, 2, 2), 0.3, axis=0)
    np.testing.assert_allclose(found.select("f0", "f1").to_numpy(), expected)


def test_traffic_that_falls_to_zero_alerts():
    times = arrivals(300)
    times = times[(times < MINUTE + 200 * 60) | (times >= MINUTE + 210 * 60)]
    results = whole(pipeline_of(COUNT, aggregate="1m"), at(times))
    assert minutes_of(results) == list(range(300))
    assert openings(results) == [200]
    assert results.anomalies[0]["event"] == {"t": "2023-11-15T01:34:00Z", "n": 0}


def test_without_a_count_a_key_that_stops_is_silent():
    times = MINUTE + np.arange(0, 12_000, 5)
    keys = np.where((np.arange(len(times)) % 2 == 0) & (times < 8_000), "a", "b")
    values = np.random.default_rng(0).normal(size=len(times))
    results = whole(pipeline_of("f0", aggregate="1m", key="k"), table_of(values, keys, times))
    assert [(each["kind"], each["key"]) for each in results.incidents] == [("silence", {"k": "a"})]


def test_late_events_are_counted_and_the_others_land_in_their_windows():
    times = MINUTE + np.arange(0, 300, 0.1)
    times[[650, 750]] = MINUTE + 30
    pipeline = pipeline_of(COUNT, aggregate={"every": "1m", "lateness": "10s"})
    results = whole(pipeline, at(times))
    assert [(each.reason, each.place) for each in results.rejected] == [("late", "row 750")]
    assert windows(results)["n"].to_list() == [601, 598, 600, 600, 600]
    assert results.read == 2_999


@pytest.mark.parametrize("rows", [[0], [5_000], [9_999], range(50, 10_000, 50)])
def test_stamps_in_2099_make_no_windows(rows):
    times = arrivals(100)
    times[rows] += YEARS
    results = whole(pipeline_of(COUNT, aggregate="1m"), at(times))
    assert minutes_of(results) == list(range(100))
    assert windows(results)["n"].sum() == 10_000 - len(rows)
    assert [each.reason for each in results.rejected] == ["time"] * len(rows)
    assert not results.incidents


@pytest.mark.parametrize("stamp", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_no_window_starts_outside_the_calendar(stamp):
    pipeline = pipeline_of(COUNT, aggregate="7m")
    parts = [pipeline.process([{"t": stamp}] * 20), pipeline.advance(0)]
    results = join([*parts, pipeline.advance(3_600 * SECOND), pipeline.finish()])
    times = [record["time"] for record in results.score_records()]
    assert all("0001" < time < "9999-13" for time in times)
    counted = sum(results.event(row)["n"] for row in range(len(results)))
    assert counted + len(results.rejected) == 20


def test_a_key_whose_clock_is_hours_fast_loses_nothing():
    times = arrivals(300)
    keys = np.where(np.arange(len(times)) % 4, "right", "fast")
    times[keys == "fast"] += 3 * 3_600
    results = whole(pipeline_of(COUNT, aggregate="1m", key="k"), at(times, keys))
    fast = windows(results).filter(k="fast")
    assert (fast["n"].sum(), fast["t"].is_sorted(), len(fast)) == (7_500, True, 300)
    assert not results.rejected
    assert not results.incidents


def test_a_long_true_gap_makes_a_day_of_empty_windows():
    times = np.r_[arrivals(100), arrivals(100) + 300 * 86_400]
    results = whole(pipeline_of(COUNT, aggregate="1m"), at(times))
    assert minutes_of(results) == [*range(100 + 1_440), *range(432_000, 432_100)]
    assert windows(results)["n"].sum() == 20_000


@pytest.mark.parametrize("leap", [YEARS, -3 * 3_600], ids=["future stamps", "an old upload"])
def test_a_run_of_wrong_stamps_disturbs_no_other_key(leap):
    times = arrivals(300)
    wrong = times[20_050] + leap + np.arange(500) * 2
    times = np.r_[times[:20_050], wrong, times[20_050:]]
    keys = ["right"] * 20_050 + ["wrong"] * 500 + ["right"] * 9_950
    results = whole(pipeline_of(COUNT, aggregate="1m", key="k"), at(times, keys))
    assert not results.incidents
    assert not results.rejected
    right = [each for each in results.score_records() if each["key"] == {"k": "right"}]
    assert all(each["score"] is not None for each in right[-90:-1])
    assert right[-1]["time"] == "2023-11-15T03:13:00Z"

    pipeline = pipeline_of(COUNT, aggregate="1m", key="k")
    cuts = [slice(start, start + 97) for start in range(0, len(times), 97)]
    parts = [pipeline.process_table(at(times[rows], keys[rows])) for rows in cuts]
    assert join([*parts, pipeline.finish()]).score_records() == results.score_records()


def test_a_leap_of_time_is_bounded_however_many_keys_there_are():
    times = np.r_[arrivals(50, 2_000), arrivals(1) + 10 * 86_400]
    keys = np.arange(len(times)) % 1_000
    assert len(whole(pipeline_of(COUNT, aggregate="1m", key="k"), at(times, keys))) < 310_000


def test_a_key_that_has_gone_stops_making_windows():
    times = arrivals(200)
    keys = np.where(np.arange(len(times)) == 150, "once", "always")
    results = whole(pipeline_of(COUNT, aggregate="1m", key="k"), at(times, keys))
    assert windows(results).filter(k="once")["n"].to_list() == [1] + [0] * 30


@pytest.mark.parametrize("history_is", [-86_400, 0, 86_400], ids=["earlier", "the same", "later"])
def test_after_training_partial_first_and_last_windows_raise_no_alarm(history_is):
    errors = {"aggregate": "share", "where": {"f0": 1}}
    pipeline = pipeline_of(COUNT, errors, aggregate="1m", learn=False)
    rng = np.random.default_rng(0)
    times = arrivals(300, 200)
    pipeline.train(table_of(rng.random(len(times)) < 0.1, times=times + history_is))
    assert pipeline.seq == 0
    times = times[(times > MINUTE + 59) & (times < MINUTE + 10 * 60 + 1)]
    failed = rng.random(len(times)) < 0.1
    failed[:3] = failed[-3:] = True
    results = whole(pipeline, table_of(failed, times=times))
    assert minutes_of(results) == list(range(11))
    assert np.isnan(results.scores).nonzero()[0].tolist() == [0, 10]
    assert not results.incidents
    assert not results.rejected


def test_filtered_rows_show_that_time_passes():
    times = arrivals(10)
    pipeline = pipeline_of(COUNT, aggregate={"every": "1m", "lateness": "1s"}, where={"f0": 0})
    results = pipeline.process_table(table_of(np.arange(1_000), times=times))
    assert windows(results)["n"].to_list() == [1] + [0] * 8
    assert (results.read, results.filtered, results.rejected) == (1, 999, [])
