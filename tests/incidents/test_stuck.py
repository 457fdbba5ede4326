import numpy as np
import pandas as pd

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
