"""Each transform against a slow reference, and what users are told about transformed features."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest

from stream_outlier.batch import SECOND
from stream_outlier.features.transforms import entity_table
from tests.features.traffic import pipeline_of
from tests.streams import START, flagged, openings, table_of


def through(values, *transforms, **options):
    pipeline = pipeline_of({"field": "f0", "transforms": transforms, **options}, scorer="gaussian")
    return pipeline.process_table(table_of(values, times=np.arange(len(values)) * 10))


def shown(results):
    return results.bands()[0, :, 0]


def noise(size=1_000):
    return np.random.default_rng(0).normal(size=size)


def test_log_tames_a_long_tail_and_explains_in_the_fields_units():
    amounts = 20 * np.exp(noise(3_000))
    amounts[2_500] = 50_000
    results = through(amounts, "log")
    assert flagged(results) == [2_500]
    (feature,) = results.anomalies[0]["features"]
    assert feature["value"] == 50_000
    assert feature["expected"][1] == pytest.approx(20 * math.e**3, rel=0.25)


def test_log_takes_zero_and_negative_values():
    values = np.round(5 * noise())
    values[[800, 900]] = -1e9, 1e9
    results = through(values, "log")
    assert np.isfinite(results.scores[50:]).all()
    assert flagged(results) == [800, 900]


def test_a_difference_finds_a_jump_in_a_wandering_level():
    level = 1_000 + 5 * np.arange(1_000) + noise().cumsum()
    level[700:] += 30
    results = through(level, "difference")
    assert flagged(results) == [700]
    (feature,) = results.anomalies[0]["features"]
    assert feature["value"] == level[700]
    assert feature["expected"] == pytest.approx(level[699] + np.array([2, 8]), abs=0.5)
    assert results.bands()[:, 700, 0].tolist() == [level[700], *feature["expected"]]


def test_a_rate_is_per_second_and_survives_resets_blanks_and_disorder():
    readings = [(0, 100), (10, 150), (20, None), (30, 250), (40, 5), (50, 25), (50, 26), (45, 15)]
    events = [{"t": 1_700_000_000 + t, "n": n, "x": 1} for t, n in [*readings, (60, 45)]]
    results = pipeline_of({"field": "n", "transforms": "rate"}, "x").process(events)
    nan = np.nan
    np.testing.assert_array_equal(shown(results), [nan, 5, nan, 5, nan, 2, nan, nan, 2])
    assert results.blanks == {"n": 1}


def rates_of(counter, times=None):
    times = np.arange(len(counter)) if times is None else times
    pipeline = pipeline_of({"field": "f0", "transforms": "rate"})
    return shown(pipeline.process_table(table_of(counter, times=times)))


@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("misread", [lambda x: 0 * x, lambda x: x - 500, lambda x: 2_000 - x])
def test_a_counter_that_dips_and_comes_back_keeps_its_rate(misread, length):
    counter = 1_500 + 2.0 * np.arange(60)
    for start in (10, 30):
        counter[start : start + length] = misread(counter[start : start + length])
    rates = rates_of(counter)
    assert rates[10 + length] == rates[30 + length] == np.nanmin(rates) == np.nanmax(rates) == 2


def test_a_counter_at_zero_for_long_has_stopped_and_its_return_is_still_no_burst():
    counter = 1_500 + 2.0 * np.arange(60)
    counter[10:40] = 0
    np.testing.assert_array_equal(rates_of(counter)[9:42], [2, *[np.nan] * 8, *[0] * 22, 2, 2])


@pytest.mark.parametrize("modulus", [37, 100, 256])
def test_a_counter_that_wraps_around_keeps_its_rate_and_shows_a_load(modulus):
    growth = np.where(np.arange(300) < 200, 3, 9)
    counter = growth.cumsum() % modulus
    fell = np.diff(counter, prepend=modulus) < 0
    np.testing.assert_array_equal(rates_of(counter), np.where(fell, np.nan, growth))


def test_a_message_that_comes_again_is_no_standstill():
    rates = rates_of([0, 60, 60, 120, 120, 120], [0, 60, 61, 120, 122, 180])
    np.testing.assert_array_equal(rates, [np.nan, 1, np.nan, 1, np.nan, 0])


@pytest.mark.parametrize("over", [2, 3, 16])
def test_a_moving_mean_equals_polars_and_forgets_a_huge_value(over):
    values = noise(200)
    values[50] = 1e200
    means = shown(through(values, {"type": "moving_mean", "over": over}))
    expected = pl.Series(values[51:]).rolling_mean(over).to_numpy()
    assert np.isnan(means).sum() == over - 1
    np.testing.assert_allclose(means[50 + over :], expected[over - 1 :], atol=1e-12)


def payments(size=4_000):
    rng = np.random.default_rng(0)
    times = 1_700_000_000 + rng.integers(1, 60, size).cumsum()
    cards = rng.integers(0, 20, size)
    return [
        {"t": int(time), "card": f"c{card}", "shop": int(time) % 3, "country": "DF"[card % 2]}
        for time, card in zip(times, cards, strict=True)
    ]


def test_since_last_by_card_is_pooled_over_keys():
    events = payments()
    pipeline = pipeline_of({"transforms": {"type": "since_last", "by": "card"}}, key="shop")
    expected = pl.DataFrame(events).select(pl.col("t").diff().over("card"))["t"].to_numpy()
    np.testing.assert_array_equal(shown(pipeline.process(events)), expected)


def test_a_full_history_forgets_the_longest_unseen(monkeypatch):
    monkeypatch.setattr(entity_table, "ENTITY_BUCKETS", 1)
    cards = [*"abcdefgh", "a", "i", "a", "c", "b"]
    events = [{"t": 1_700_000_000 + row, "card": card} for row, card in enumerate(cards)]
    results = pipeline_of({"transforms": {"type": "since_last", "by": "card"}}).process(events)
    np.testing.assert_array_equal(shown(results)[8:], [8, np.nan, 2, 9, np.nan])


def test_rarity_is_one_in_so_many():
    paths = np.random.default_rng(0).choice(list("abc"), 500, p=[0.8, 0.15, 0.05]).tolist()
    results = pipeline_of({"field": "path", "transforms": "rarity"}, time=None).process(
        {"path": path} for path in paths
    )
    expected = [(row + 1) / (Counter(paths[:row])[path] + 0.5) for row, path in enumerate(paths)]
    np.testing.assert_allclose(shown(results), expected, rtol=0.22)


def test_categories_that_are_all_common_are_no_news():
    paths = np.random.default_rng(0).integers(0, 3, 50_000)
    paths[40_000] = 9
    pipeline = pipeline_of({"field": "k", "transforms": "rarity"}, time=None)
    assert flagged(pipeline.process_table(table_of(np.ones(50_000), paths))) == [40_000]


@pytest.mark.parametrize("buckets", [entity_table.ENTITY_BUCKETS, 32])
def test_a_common_country_that_is_new_for_its_card_alerts_by_name(buckets, monkeypatch):
    monkeypatch.setattr(entity_table, "ENTITY_BUCKETS", buckets)
    events = payments()
    events[3_500] |= {"card": "c0", "country": "F"}
    pipeline = pipeline_of({"field": "country", "transforms": {"type": "rarity", "by": "card"}})
    (anomaly,) = pipeline.process(events).anomalies
    (feature,) = anomaly["features"]
    assert (anomaly["seq"], feature["name"]) == (3_500, "country=F")
    assert feature["rarity"]
    earlier = sum(event["card"] == "c0" for event in events[:3_500])
    assert feature["value"] == pytest.approx(2 * earlier, rel=0.22)


def test_frozen_rarity_learns_no_category():
    feature = {"field": "country", "transforms": {"type": "rarity", "by": "card"}}
    pipeline = pipeline_of(feature, learn=False)
    pipeline.train(payments())
    strange = [{"t": 1_800_000_000, "card": "c0", "country": "X"}] * 50
    assert len(set(shown(pipeline.process(strange)))) == 1


def test_two_views_of_a_field_are_shown_once():
    values = np.column_stack((50 + noise(), noise()[::-1]))
    values[900] += 20, 6
    jump = {"field": "f0", "name": "jump", "transforms": "difference"}
    slow = {"field": "f0", "name": "slow", "transforms": "moving_mean"}
    results = pipeline_of("f0", jump, slow, "f1", time=None).process_table(table_of(values))
    features = {feature["name"]: feature for feature in results.explain(900)}
    assert set(features) == {"f0", "slow", "f1"}
    assert features["slow"]["value"] == pytest.approx(values[885:901, 0].mean())
    assert sum(feature["share"] for feature in features.values()) == pytest.approx(1)
    assert features["f0"]["share"] > 0.85


@pytest.mark.parametrize("transform", ["log", "difference"])
def test_direction_range_and_min_deviation_are_in_the_users_units(transform):
    values = 1_000 + noise()
    values[600:] += 20
    values[700:] += 300
    values[800] -= 600
    values[900] = 65_535

    def first_of_each(**options):
        results = through(values, transform, **options)
        rows = (results.times[results.anomalous] - START) // (10 * SECOND)
        return [row for row in (600, 700, 800, 900) if row in rows]

    assert first_of_each() == [600, 700, 800, 900]
    assert first_of_each(min_deviation=100) == [700, 800, 900]
    assert first_of_each(direction="low") == [800]
    assert first_of_each(range=[0, 5_000]) == [600, 700, 800]


def test_stuck_is_judged_on_the_input():
    assert not openings(through(np.r_[noise(), np.arange(200.0)], "difference"), "stuck")
    results = through(np.r_[noise(20_000), np.full(200, 0.25)], "seasonal")
    (incident,) = [each for each in results.incidents if each["kind"] == "stuck"]
    assert incident["features"][0]["value"] == 0.25
