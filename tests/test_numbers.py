"""Awkward numbers give the right verdicts under default settings, with every scorer."""

import numpy as np
import pytest

from stream_outlier.config.presets import PRESETS
from tests.streams import CORE_SCORERS, flagged, openings, pipeline_for, run

SETUPS = {name: {"scorer": scorer} for name, scorer in CORE_SCORERS.items()}
SETUPS |= {"ensemble": {"scorer": "ensemble"}} | {name: {"preset": name} for name in PRESETS}


@pytest.fixture(params=SETUPS.values(), ids=SETUPS)
def setup(request):
    return request.param


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def test_first_change_after_copies_is_the_only_anomaly(setup):
    results = run([[1, 1]] * 200 + [[5, 5]], **setup)
    assert flagged(results) == [200]
    assert np.isfinite(results.scores[-1])


@pytest.mark.parametrize("share", [0.002, 0.02, 0.1])
def test_a_spread_is_never_below_the_smallest_step(setup, rng, share):
    values = np.where(rng.random(3_000) < share, 10.0, 9.99)
    assert flagged(run([*values, 500], **setup)) == [3_000]


def test_constant_mostly_zero_and_collinear_columns_score_finitely(setup, rng):
    base = rng.normal(size=1_500)
    sparse = (rng.random(1_500) < 0.03) * rng.random(1_500)
    results = run(np.c_[base, 2 * base + 1, np.full(1_500, 7), np.zeros(1_500), sparse], **setup)
    assert np.isfinite(results.scores[200:]).all()


@pytest.mark.parametrize("scorer", ["gaussian-full", "mahalanobis"])
def test_breaking_collinearity_alerts(scorer, rng):
    base = rng.normal(size=1_500)
    values = np.c_[base, 2 * base + 1, np.full(1_500, 7)]
    values[-1, :2] = 0.5, 0.5
    results = run(values, scorer=CORE_SCORERS[scorer])
    assert flagged(results)[-1] == 1_499
    assert len(flagged(results)) <= 2
    assert results.explain(1_499)[0]["combination"]


@pytest.mark.parametrize("glitch", [0, 3, 30, 150, 700])
def test_a_glitch_does_not_hide_what_follows(setup, rng, glitch):
    values = rng.integers(20, 23, 1_000).astype(float)
    later = max(glitch + 10, 300)
    values[glitch], values[later] = 4294967295, 40
    found, wanted = flagged(run(values, **setup)), {row for row in (glitch, later) if row > 50}
    assert wanted <= set(found)
    # `metrics` averages the latest values, so the two after an anomaly may be flagged with it.
    after = range(3 if setup.get("preset") == "metrics" else 1)
    assert set(found) <= {row + step for row in wanted for step in after}


@pytest.mark.parametrize("overload", [9.9e37, -9.9e37])
def test_an_overload_is_explained_by_the_usual_range(setup, rng, overload):
    results = run([*rng.integers(20, 23, 700), overload], **setup)
    low, high = results.explain(700)[0]["expected"]
    assert 15 < low <= 20
    assert 22 <= high < 27


def test_a_glitch_does_not_set_the_step_of_a_flat_feature(setup):
    values = np.full(600, 20.0)
    values[300], values[320] = 4294967295, 40
    assert flagged(run(values, **setup)) == [300, 320]


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e9), (1e200, 0), (1e-200, 0), (1e197, 1e200)])
def test_magnitude_changes_no_verdict(setup, rng, factor, offset):
    values = rng.integers(0, 3, (1_200, 2)).astype(float)
    values[[500, 900], 0] = 30, -40
    results = run(values * factor + offset, **setup)
    assert flagged(results) == flagged(run(values, **setup)) == [500, 900]
    assert np.isfinite(results.scores[200:]).all()


@pytest.mark.parametrize("tick", [1, 201])
def test_a_step_is_one_incident_and_then_normal(setup, tick):
    results = run([20.0] * 300 + [20.1] * tick + [20.0] * (201 - tick) + [35.0] * 3_000, **setup)
    assert openings(results) == [501]
    assert not results.anomalous[1_800:].any()


@pytest.mark.parametrize("blank", [float("nan"), float("inf"), None, "", "Bad"])
def test_a_blank_is_counted_and_the_other_features_still_show(setup, rng, blank):
    events = [{"f0": a, "f1": b} for a, b in rng.normal(size=(400, 2)).tolist()]
    events.append({"f0": blank, "f1": 30})
    results = pipeline_for(2, **setup).process(events)
    assert results.blanks == {"f0": 1}
    assert results.anomalous[-1]
    assert [feature["name"] for feature in results.explain(400)] == ["f1"]


@pytest.mark.parametrize("scorer", CORE_SCORERS.values(), ids=CORE_SCORERS)
def test_a_long_blank_does_not_narrow_the_spread(scorer, rng):
    values = rng.normal(size=(9_000, 3))
    values[1_000:8_000, 0] = np.nan
    results = run(values, scorer=scorer)
    low, high = next(f["expected"] for f in results.explain(8_000) if f["name"] == "f0")
    assert high - low > 2
    assert np.median(results.scores[8_000:8_200]) < 1.4 * np.median(results.scores[800:1_000])


def test_a_feature_that_turns_up_late_is_learned_before_it_is_judged(setup, rng):
    values = rng.normal(size=(1_500, 2)) + 100
    values[:600, 1] = np.nan
    values[1_400, 1] = 130
    found = flagged(run(values, **setup))
    assert 1_400 in found
    assert len(found) <= 4


def test_a_number_may_come_as_text(setup, rng):
    values = rng.normal(size=300).tolist()
    as_text = pipeline_for(1, **setup).process([{"f0": str(value)} for value in values])
    np.testing.assert_array_equal(as_text.scores, run(values, **setup).scores)


def test_scores_do_not_saturate(setup, rng):
    values = rng.normal(size=(900, 2))
    values[[500, 600, 700, 800], 0] = 9, 50, 1e6, 1e12
    assert (np.diff(run(values, **setup).scores[[500, 600, 700, 800]]) > 0).all()
