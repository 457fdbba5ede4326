"""The published results of the two textbook exercises."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_outlier import LabeledKNN
from stream_outlier.analysis.replay import replay
from stream_outlier.config import load_config
from tests.analysis.commands import config, figures, fixed, run

PLAIN = {"type": "gaussian", "half_life": None, "clip": None}


@pytest.fixture
def textbook(data_dir):
    return data_dir / "textbook"


def gaussian(width, **sections):
    return config(features=[f"f{n}" for n in range(width)], label="label", scorer=PLAIN, **sections)


def tune_ex8(textbook, number, width, train="train"):
    files = (textbook / f"ex8data{number}_{part}.csv" for part in ("validation", train))
    return figures("tune", gaussian(width), next(files), "--train", next(files), "-o", "tuned.yaml")


def density(tuned, score):
    return tuned["epsilon"] * math.exp((tuned["cutoff"] ** 2 - score**2) / 2)


def test_the_mean_and_variance_of_ex8data1(textbook):
    trained = gaussian(2, train=str(textbook / "ex8data1_train.csv"), learn=False)
    bands = replay(load_config(trained), [textbook / "ex8data1_validation.csv"], bands=True).bands
    _, low, high = bands.take(np.array([0]), [0, 1])[:, 0]
    assert (low + high) / 2 == pytest.approx([14.112226, 14.997711], abs=1e-6)
    assert ((high - low) / 6) ** 2 == pytest.approx([1.832631, 1.709745], abs=1e-6)


def test_ex8data1_trained_then_tuned(textbook):
    tuned = tune_ex8(textbook, 1, 2)
    low, high = tuned["interval"]
    assert tuned["f1"] == 0.875
    assert density(tuned, high) < 8.99e-05 < density(tuned, low)
    assert tuned["threshold"] == fixed(pytest.approx((low + high) / 2))
    assert figures("backtest", "tuned.yaml", textbook / "ex8data1_validation.csv")["f1"] == 0.875


def test_ex8data1_trained_on_the_validation_file(textbook):
    tuned = tune_ex8(textbook, 1, 2, train="validation")
    assert tuned["f1"] == 0.875
    assert density(tuned, tuned["interval"][1]) == pytest.approx(1.4529639e-04, rel=1e-7)


def test_ex8data2(textbook):
    tuned = tune_ex8(textbook, 2, 11)
    assert tuned["f1"] == 0.75
    sigmas = math.sqrt(tuned["cutoff"] ** 2 + 2 * math.log(tuned["epsilon"] / 1.377229e-18))
    train = textbook / "ex8data2_train.csv"
    course = gaussian(11, threshold=fixed(sigmas))
    assert figures("backtest", course, train, "--train", train)["anomalies"] == 117
    validation = figures("backtest", course, textbook / "ex8data2_validation.csv", "--train", train)
    assert validation["f1"] == pytest.approx(0.615, abs=5e-4)


@pytest.fixture
def cauchy(textbook):
    rows = pl.read_csv(textbook / "cauchy.csv")
    rows[:700].write_csv("first.csv")
    rows[700:].write_csv("last.csv")
    scorer = {"type": "labeled_knn", "scale": "none"}
    config(features=["f0", "f1", "f2", "f3"], label="label", scorer=scorer)
    return rows


def outcome(counts):
    return counts["hits"], counts["false_alarms"], counts["misses"], counts["f1"]


def test_cauchy_tuned_on_700_rows_and_run_on_the_rest(cauchy):
    tuned = figures("tune", "config.yaml", "first.csv", "-o", "tuned.yaml")
    assert (tuned["scorer"]["k"], tuned["f1"]) == (7, 4 / 11)
    assert tuned["interval"] == pytest.approx([2.10, 2.98], abs=0.005)
    written = load_config("tuned.yaml")
    assert (written.train, written.learn) == (Path("first.csv"), False)
    assert outcome(figures("backtest", "tuned.yaml", "last.csv")) == (3, 5, 3, 3 / 7)
    assert len(run("tuned.yaml", "last.csv", emit="anomalies")) == 3 + 5
    assert figures("tune", "tuned.yaml", "first.csv")["f1"] == 4 / 11


def test_cauchy_whole_holds_out_its_last_300_rows(cauchy, textbook):
    tuned = figures("tune", "config.yaml", textbook / "cauchy.csv")
    assert outcome(tuned["held_out"]) == (3, 5, 3, 3 / 7)


def test_the_cauchy_figure_that_is_usually_quoted_uses_test_labels(cauchy):
    cutoff = figures("tune", "config.yaml", "first.csv")["cutoff"]
    detector = LabeledKNN(k=7, scale="none")
    detector.learn_many(cauchy.drop("label").to_numpy(), cauchy["label"].to_numpy())
    flagged, anomaly = detector.score_window()[700:] > cutoff, cauchy["label"][700:].to_numpy() == 1
    assert [sum(flagged & anomaly), sum(flagged & ~anomaly), sum(~flagged & anomaly)] == [3, 3, 3]
