"""A scorer carries what it has learned over a change of features or of tuning options."""

import numpy as np
import pytest

from stream_outlier.batch import Batch, Column
from stream_outlier.model.state import NEW_COLUMN
from stream_outlier.scorers.base import ScorerOptions

SLOT = np.zeros(1, np.int64)
FULL = {"type": "gaussian", "covariance": "full"}
PAIR = {"type": "ensemble", "members": ["gaussian", {"type": "knn", "features": ["a", "c"]}]}
CARRIERS = ["gaussian", FULL, "novelty", "shift", "knn", "lof", "mahalanobis", "ensemble", PAIR]


def build(options, names):
    scorer = ScorerOptions.model_validate(options).build([Column(name) for name in names])
    scorer.reserve(1)
    return scorer


def scores(scorer, values):
    batch = Batch(np.ascontiguousarray(values), np.zeros(len(values), np.int64))
    return scorer.process(batch).scores


def trained(options, names, values):
    scorer = build(options, names)
    scores(scorer, values)
    return scorer.save_state(SLOT)


def stream(seed=0):
    return np.random.default_rng(seed).normal([5, 900, -3, 1e4], [1, 20, 0.1, 500], (1_500, 4))


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_the_other_features_keep_their_history(options):
    values, after = stream(), build(options, "cda")
    assert after.restore_state(
        SLOT, trained(options, "abc", values[:1_200, :3]), [2, NEW_COLUMN, 0]
    )
    later = values[1_200:1_230, [2, 3, 0]]
    later[20, 0] += 3
    found = scores(after, later)
    assert found[20] > 3 * np.nanmax(found[:20])


@pytest.mark.parametrize("options", ["gaussian", "novelty", "shift"])
def test_a_removed_feature_leaves_no_trace(options):
    values, after = stream()[:, :3], build(options, "ca")
    after.restore_state(SLOT, trained(options, "abc", values[:1_200]), [2, 0])
    expected = scores(build(options, "ca"), values[:, [2, 0]])[1_200:]
    np.testing.assert_allclose(scores(after, values[1_200:, [2, 0]]), expected)


@pytest.mark.parametrize("options", [FULL, "mahalanobis"], ids=str)
def test_a_removed_feature_no_longer_conditions_the_others(options):
    values, after = stream()[:, :2], build(options, "a")
    values[:, 1] = values[:, 0] + values[:, 1] / 1_000
    after.restore_state(SLOT, trained(options, "ab", values), [0])
    assert scores(after, [[7.0]])[0] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("options", "cutoff"),
    [("gaussian", 5.5), (FULL, 5.5), ("mahalanobis", 5.5), ("novelty", 1.5), ("shift", 5.5)],
    ids=str,
)
def test_a_new_feature_warms_up_quietly_and_is_then_judged(options, cutoff):
    state, alarms, of_new_keys = trained(options, "a", stream()[:, :1]), 0, 0
    for seed in range(1, 101):
        after, values = build(options, "ab"), stream(seed)[:120, :2]
        after.restore_state(SLOT, state, [0, NEW_COLUMN])
        values[:, 0] = np.nan
        values[:12, 1] = 900 + (values[:12, 1] - 900) / 10  # A calm start would mislead.
        values[-1, 1] += 2_000
        found = scores(after, values)
        alarms += (found[:-1] > cutoff).any()
        of_new_keys += (scores(build(options, "b"), values[:-1, 1:]) > cutoff).any()
        assert found[-1] > cutoff
    assert alarms <= of_new_keys + 3, "of 100"


def test_some_changes_cannot_be_carried():
    for options in "river", PAIR:
        state = trained(options, "abc", stream()[:60, :3])
        assert not build(options, "abc").restore_state(SLOT, state, [0, 1, NEW_COLUMN])


@pytest.mark.parametrize(("before", "after"), [(4, None), (None, 4)])
def test_clipping_can_be_switched_under_a_learned_model(before, after):
    scorer = build({"type": "gaussian", "clip": after}, "a")
    scorer.restore_state(SLOT, trained({"type": "gaussian", "clip": before}, "a", stream()[:, :1]))
    assert scores(scorer, [[15.0]])[0] == pytest.approx(10, rel=0.1)
