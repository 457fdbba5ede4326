import numpy as np
import pandas as pd
import pytest

from tests.incidents.feeds import Feed, outline


def frozen_in_the_middle():
    values = np.random.default_rng(0).normal(size=(1000, 3))
    values[500:700, 1:] = 4.5, 7
    values[600, 1:] = np.nan
    return values


def test_features_that_freeze_together_are_one_incident_that_names_them():
    fired, resolved = Feed(width=3).send(values=frozen_in_the_middle())
    assert (fired["kind"], fired["seq"], resolved["count"]) == ("stuck", 530, 170)
    assert [(each["name"], each["value"]) for each in fired["features"]] == [("f1", 4.5), ("f2", 7)]
    assert Feed(width=3, stuck=False).send(values=frozen_in_the_middle()) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("frozen", "decimals", "repeats"), [(1, 6, 6), (4, 3, 4), (1, 1, 16)])
def test_a_freeze_is_reported_as_soon_as_it_is_improbable(seed, frozen, decimals, repeats):
    values = np.random.default_rng(seed).normal(5, 1, (500, 4)).round(decimals)
    values[401:450, :frozen] = values[400, :frozen]
    fired, _ = Feed(width=4).send(np.arange(500) * 3_600, values=values)
    assert 404 <= fired["seq"] <= 400 + repeats
    assert fired["features"][0]["name"] == "f0"


def test_a_slow_exporter_is_stuck_only_once_it_stops_refreshing():
    values = np.repeat(np.random.default_rng(0).normal(size=1_000), 4)
    values[3_000:3_200] = values[3_000]
    fired, _ = Feed().send(np.arange(4_000) * 15, values=values)
    assert 3_000 < fired["seq"] < 3_100


def test_a_sensor_that_saturates_is_not_stuck():
    rows = np.arange(8_000)
    values = 90 - 20 * np.cos(rows / 400) + np.random.default_rng(0).normal(size=len(rows))
    assert Feed().send(values=np.minimum(values, 100)) == []


@pytest.mark.parametrize("standby", [0, 1.5])
def test_a_machine_that_is_off_at_night_is_not_stuck_even_on_the_first(standby):
    seconds = np.arange(0, 10 * 86_400, 60)
    values = np.random.default_rng(0).normal(20, 1, (len(seconds), 3))
    values[seconds % 86_400 > 9 * 3_600] = standby
    assert Feed(width=3).send(seconds, values=values) == []


def test_it_ends_a_day_after_its_key_stops():
    feed = Feed(width=3, silence=False)
    feed.send(np.arange(650), values=frozen_in_the_middle()[:650])
    assert feed.tick(0, 86_000) == []
    assert outline(feed.tick(87_000)) == [("stuck", "resolved", "0")]


def test_features_that_repeat_by_nature_are_never_stuck():
    rng, rows = np.random.default_rng(1), np.arange(100_000)
    noise = rng.normal(size=len(rows))
    flat, coin, mostly_zero = 0 * rows, noise > 0, noise * (noise > 1.5)
    coarse, resting = np.round(20 * np.sin(rows / 900)), noise * (rows % 300 > 100)
    values = np.column_stack([flat, coin, mostly_zero, coarse, resting])
    assert Feed(width=5).send(values=values) == []


def test_in_public_data_only_the_labelled_freeze_is_stuck(data_dir):
    stuck = []
    for folder, separator in [("nab", ","), ("skab", ";"), ("tabular", ",")]:
        for path in (data_dir / folder).rglob("*.csv"):
            table = pd.read_csv(path, sep=separator).select_dtypes("number")
            values = table.drop(columns=["label", "anomaly", "changepoint"], errors="ignore")
            if Feed(width=values.shape[1]).send(values=values.to_numpy()):
                stuck.append(path.stem)
    assert stuck == ["art_daily_flatmiddle"]


def test_a_freeze_becomes_a_habit_only_after_a_few_repeats():
    values = np.random.default_rng(2).normal(size=(6, 500))
    values[:, 400:451] = 4.5
    records = Feed(width=1).send(values=values.reshape(-1, 1))
    assert [each["seq"] for each in records if each["status"] == "firing"] == [430, 930, 1440]
