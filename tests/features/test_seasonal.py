from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from stream_outlier.batch import SECOND
from stream_outlier.features.transforms.base import RowContext
from stream_outlier.features.transforms.seasonal import Seasonal
from stream_outlier.kernels.local_time import local_quarters
from tests.features.traffic import ZONE, calendar, office_hours, pipeline_of, requests
from tests.streams import openings, table_of

SEASONAL = {"field": "f0", "transforms": ["seasonal"]}


def run(values, times, zone=ZONE):
    """Under the Gaussian, which knows no pattern of its own."""
    pipeline = pipeline_of(SEASONAL, time={"field": "t", "zone": zone}, scorer="gaussian")
    return pipeline.process_table(table_of(values, times=times))


def four_weeks(first_day="2024-05-06", seed=0, every=600):
    times, hours, weekdays = calendar(first_day, 28, every)
    values = requests(np.random.default_rng(seed), hours, weekdays)
    return values, times, hours, (times - times[0]) // 86_400


@pytest.mark.parametrize(
    "zone", [ZONE, "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu"]
)
def test_local_quarters_agree_with_the_standard_library(zone):
    seconds = np.r_[1_700_000_000 + np.arange(0, 366 * 86_400, 2_711), 4_080_000_000]
    clocks = [datetime.fromtimestamp(second, ZoneInfo(zone)) for second in seconds.tolist()]
    expected = [(each.timestamp() + each.utcoffset().total_seconds()) // 900 for each in clocks]
    assert local_quarters(seconds * SECOND, zone).tolist() == expected


@pytest.mark.parametrize("first_day", ["2024-03-11", "2024-10-07"])
@pytest.mark.parametrize("ramp", [0.01, 1.0])
def test_a_daily_ramp_over_a_daylight_saving_change_opens_no_incident(first_day, ramp):
    times, hours, _ = calendar(first_day, 28, 600)
    values = (
        100 + 900 * office_hours(hours, ramp) + np.random.default_rng(0).normal(0, 10, len(times))
    )
    assert openings(run(values, times)) == []
    assert openings(run(values, times, zone="UTC"))


@pytest.mark.parametrize("start", range(7))
def test_only_a_night_at_daytime_level_alerts_whichever_day_comes_first(start):
    values, times, hours, days = four_weeks(f"2024-05-{6 + start:02}", seed=start)
    night = np.flatnonzero((days == 24) & (hours >= 2) & (hours < 4))
    values[night] += 960
    results = run(values, times)
    assert night[0] in openings(results)
    # The default rate flags noise 0.4 times in so many events, but never the pattern itself.
    others = [row for row in openings(results) if row != night[0]]
    assert len(others) <= 1
    assert not office_hours(hours[others]).any()
    (feature,) = results.explain(night[0])
    assert feature["value"] == values[night[0]]
    assert feature["expected"] == pytest.approx([21, 59], abs=9)


@pytest.mark.parametrize("day", [2, 5], ids=["the third day", "the first Saturday"])
def test_it_is_useful_early(day):
    values, times, hours, days = four_weeks()
    night = np.flatnonzero((days == day) & (hours >= 2) & (hours < 4))
    values[night] += 960
    assert openings(run(values, times))[:1] == [night[0]]


def test_an_incident_neither_echoes_nor_hides_the_next():
    values, times, hours, days = four_weeks()
    nights = [np.flatnonzero((days == day) & (hours >= 2) & (hours < 4)) for day in (2, 17, 18)]
    values[np.concatenate(nights)] += 960
    assert openings(run(values, times)) == [night[0] for night in nights]


def test_the_spread_follows_the_time_of_day():
    values, times, hours, days = four_weeks()
    night, noon = (np.flatnonzero((days == 23) & (hours == hour))[0] for hour in (3, 13))
    values[[night, noon]] = 40 + 70, 1_000 + 70
    assert openings(run(values, times)) == [night]


def test_a_weekly_job_becomes_usual_and_is_then_missed():
    values, times, hours, days = four_weeks()
    job = (days % 7 == 2) & (hours >= 2) & (hours < 3)
    values[job & (days < 21)] += 500
    assert [days[row] for row in openings(run(values, times))] == [2, 23]


def sigmas(values, times):
    transform = Seasonal("UTC")
    transform.reserve(1)
    rows = RowContext(np.zeros(len(times), np.int64), times * SECOND, {})
    return transform.apply(values * 1.0, rows, True).values


@pytest.mark.parametrize(("every", "size"), [(3_600, 5_000), (900, 3.5)])
def test_a_lone_daily_job_is_judged_by_its_own_spread(every, size):
    times = np.arange(0, 30 * 86_400, every)
    runs = np.flatnonzero(times % 86_400 == 5 * 3_600)
    values = np.zeros(len(times))
    values[runs[:-1]] = size * np.random.default_rng(every).normal(1, 0.04, len(runs) - 1)
    *usual, missed = sigmas(values, times)[runs[14:]]
    assert missed < -10
    assert np.abs(usual).max() < 5


@pytest.mark.parametrize(("every", "by_night"), [(300, 20), (60, 10), (600, 50)])
def test_stray_failures_by_night_do_not_dwarf_a_fault_by_day(every, by_night):
    rng, times = np.random.default_rng(every), np.arange(0, 21 * 86_400, every)
    tried = by_night + (2_000 * -np.cos(2 * np.pi * times / 86_400)).clip(0).astype(int)
    fault = times // 3_600 == 19 * 24 + 12
    scores = sigmas(1 - rng.binomial(tried, np.where(fault, 0.1, 0.002)) / tried, times)
    assert scores[fault].max() < 1.5 * np.nanmin(scores[~fault & (times > 14 * 86_400)])


def test_a_stamp_in_2099_does_no_lasting_harm():
    values, times, _, _ = four_weeks()
    clean = run(values, times)
    times[2_000] += 75 * 365 * 86_400
    results = run(values, times)
    assert np.isfinite(results.scores[2_001:]).all()
    assert set(openings(results)) - {2_000} == set(openings(clean))


def test_frozen_history_serves_months_later():
    values, times, hours, days = four_weeks()
    pipeline = pipeline_of(SEASONAL, time={"field": "t", "zone": ZONE}, learn=False)
    pipeline.train(table_of(values, times=times))
    night = np.flatnonzero((days == 10) & (hours == 3))
    values[night] += 960
    results = pipeline.process_table(table_of(values, times=times + 70 * 86_400))
    assert night[0] in openings(results)
    assert np.sort(results.scores)[-2] < 6
