"""`wraps`: the circle has no seam."""

import math

import numpy as np
import pytest

from tests.features.traffic import pipeline_of
from tests.streams import openings, table_of

SIZE = 4_000
TIMES = 60 * np.arange(SIZE)


def gusts(seed=0):
    """In turns: eight degrees of noise that follows on."""
    shocks = np.random.default_rng(seed).normal(0, 0.01, SIZE)
    return np.convolve(shocks, 0.9 ** np.arange(60))[:SIZE]


def run(turns, period=360, start=0, **sections):
    values = (turns * period - start) % period + start
    pipeline = pipeline_of({"field": "f0", "wraps": period}, **sections)
    return values, pipeline.process_table(table_of(values, times=TIMES))


@pytest.mark.parametrize(
    ("period", "start", "prevailing"),
    [(360, 0, 0), (360, 0, 0.93), (360, -180, 0.5), (24, 0, 0.99), (math.tau, -math.pi, 0.52)],
)
def test_only_a_reversal_alerts_wherever_the_seam_lies(period, start, prevailing):
    turns = gusts()
    turns[3_000:3_040] += 0.5
    values, results = run(turns + prevailing, period, start)
    np.testing.assert_allclose(results.scores, run(turns + 0.25)[1].scores, atol=1e-4)
    assert [row for row in openings(results) if row >= 1_000] == [3_000]
    (feature,) = results.explain(3_000)
    low, high = feature["expected"]
    assert feature["value"] == values[3_000]
    assert start <= min(low, high) < max(low, high) <= start + period
    assert (values[2_999] - low) % period < (high - low) % period < period / 3


@pytest.mark.parametrize("scorer", [{}, {"scorer": "gaussian"}])
@pytest.mark.parametrize("turns", [1.5, -4])
def test_a_slow_turn_all_the_way_round_is_no_jump(turns, scorer):
    _, results = run(gusts(1) + np.linspace(0, turns, SIZE), **scorer)
    assert len([row for row in openings(results) if row >= 1_000]) <= 1


def test_windows_are_refused():
    with pytest.raises(ValueError, match=r"wraps\s.*excludes `aggregate`"):
        pipeline_of({"field": "f0", "wraps": 360}, aggregate="1m")
