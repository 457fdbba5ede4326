import numpy as np
import pytest

from stream_outlier.config.presets import PRESETS
from tests.streams import CORE_SCORERS, pipeline_for, run, table_of

SETUPS = {name: {"scorer": scorer} for name, scorer in CORE_SCORERS.items()}
SETUPS |= {name: {"preset": name} for name in PRESETS}
SETUPS["labeled_knn"] = {"scorer": "labeled_knn", "label": "y"}
JOINT = ["gaussian-full", "knn", "lof", "mahalanobis"]


def pump(size, seed=0):
    """Eight features that move together, in units of their own."""
    rng = np.random.default_rng(seed)
    sigmas = 0.7 * rng.normal(size=(size, 1)) + 0.7 * rng.normal(size=(size, 8))
    return sigmas, np.logspace(-2, 3, 8), np.arange(8) * 100.0


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_the_faulted_feature_of_eight_is_named_first(setup):
    rng = np.random.default_rng(1)
    sigmas, spreads, levels = pump(21_000)
    rows = np.arange(1_000, 21_000, 100)
    faulted = rng.integers(8, size=len(rows))
    sigmas[rows, faulted] += rng.choice([-1, 1], len(rows)) * rng.uniform(6, 12, len(rows))
    if setup.get("preset") == "metrics":  # What it has seen once is no longer novel.
        sigmas[rows, faulted] *= 1.1 ** np.arange(len(rows))
    table = table_of(sigmas * spreads + levels, labels=np.zeros(len(sigmas)))
    results = pipeline_for(8, **setup).process_table(table)
    named = [results.explain(row)[0]["name"] for row in rows]
    assert np.mean(np.char.add("f", faulted.astype(str)) == named) >= 0.95


@pytest.mark.parametrize("scorer", CORE_SCORERS.values(), ids=CORE_SCORERS)
def test_the_range_is_in_the_users_units_and_from_before_the_event(scorer):
    values = np.random.default_rng(0).normal([5.2, 900], [0.13, 20], (2_001, 2))
    values[-1, 0] = 9.1
    first, second = run(values, scorer=scorer).anomalies[-1]["features"]
    assert (first["name"], first["value"], second["name"]) == ("f0", 9.1, "f1")
    assert first["expected"] == pytest.approx([4.8, 5.6], abs=0.08)
    assert first["share"] + second["share"] == pytest.approx(1)
    assert "combination" not in first


@pytest.mark.parametrize("scorer", JOINT)
def test_an_odd_combination_of_ordinary_values_is_shown_as_one(scorer):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_501, 1)) + 0.05 * rng.normal(size=(1_501, 2))
    values[-1] = 1.3, -1.3
    results = run(values, scorer=CORE_SCORERS[scorer])
    assert results.scores[-1] > np.quantile(results.scores[1_000:], 0.99)
    for feature in results.explain(1_500):
        low, high = feature["expected"]
        assert feature["combination"]
        assert not low <= feature["value"] <= high


def test_a_small_lasting_shift_is_shown_by_its_mean():
    values = np.random.default_rng(0).normal(10, 1, (1_000, 2))
    values[800:, 1] += 2.5
    results = run(values, preset="sensors")
    views = [results.explain(row)[0] for row in range(850, 1_000) if results.anomalous[row]]
    means = [feature for feature in views if feature.get("view") == "mean of 12"]
    assert len(views) == 150
    assert {feature["name"] for feature in views} == {"f1"}
    assert all(feature["value"] > feature["expected"][1] for feature in means)
    assert len(means) > 50


UNSUPERVISED = {name: setup for name, setup in SETUPS.items() if "label" not in setup}


@pytest.mark.parametrize("setup", UNSUPERVISED.values(), ids=UNSUPERVISED)
@pytest.mark.parametrize(
    ("option", "flagged"),
    [({"direction": "high"}, [700]), ({"direction": "low"}, [600]), ({"min_deviation": 40}, [700])],
)
def test_direction_and_smallest_deviation(setup, option, flagged):
    values = np.random.default_rng(0).normal(size=(900, 2))
    values[[600, 700], 0] = -30, 60
    results = run(values, features=[{"field": "f0", **option}, "f1"], **setup)
    assert [row for row in (600, 700) if results.anomalous[row]] == flagged


def faulty(setup):
    """A spike, an odd combination, and a small lasting shift that ends."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2_000, 1)) + 0.3 * rng.normal(size=(2_000, 2))
    values[[900, 1_000]] = (12, 0), (2, -2)
    values[1_200:1_400, 1] += 2.5
    return run(values, **setup)


@pytest.mark.parametrize("name", UNSUPERVISED)
def test_an_anomaly_lies_outside_the_band_that_its_record_gives(name):
    results = faulty(UNSUPERVISED[name])
    bands, rows = results.bands(), np.flatnonzero(results.anomalous)
    for row, record in zip(rows, results.anomalies, strict=True):
        for feature in record["features"]:
            band = bands[:, row, int(feature["name"][1])]
            assert band.tolist() == [feature["value"], *feature["expected"]]
    values, low, high = bands[:, rows]
    # Under hysteresis a feature stays anomalous for a few events after it is back in its range.
    # LOF's range is that of the neighbours, among which a lasting fault has earlier anomalies.
    least = {"sensors": 0.85, "lof": 0.4}.get(name, 1)
    assert ((values < low) | (values > high)).any(axis=1).mean() >= least
