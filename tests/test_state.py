"""Stored state outlives changes to its layout, to tuning options and to the columns."""

import numpy as np
import pytest

from stream_outlier.model.state import NEW_COLUMN, KeyedState, PerColumn
from stream_outlier.scorers.base import ScorerOptions

SLOTS = np.arange(2)


class Before(KeyedState):
    def __init__(self, width=2):
        super().__init__()
        self.per_key("old", [("a", "f8"), ("b", "i8"), ("gone", "f8")], PerColumn(width))


class After(KeyedState):
    version = 2
    renamed_arrays = {"old": "new"}  # noqa: RUF012
    renamed_fields = {"a": "alpha"}  # noqa: RUF012

    def __init__(self, width=2):
        super().__init__()
        self.per_key("new", [("added", "f8"), ("b", "i8"), ("alpha", "f8")], PerColumn(width))
        self.per_key("extra", np.int64)

    def migrate(self, version, state):
        doubled = state["old"].copy()
        doubled["b"] *= 2
        return state | {"old": doubled}


def parent_of(child):
    parent = KeyedState()
    parent.children["child"] = child
    parent.reserve(2)
    return parent


def saved_before():
    before = Before()
    before.reserve(2)
    before.arrays["old"][:] = [(1.5, 3, 9), (2.5, 4, 9)]
    return before


def test_a_child_is_migrated_once_and_loaded_by_name():
    first, second = parent_of(After()), parent_of(After())
    # A dump without a version has version 1.
    assert first.restore_state(SLOTS, parent_of(saved_before()).dump(SLOTS))
    assert second.restore_state(SLOTS, first.save_state(SLOTS))
    assert second.children["child"].arrays["new"][1].tolist() == [(0, 6, 1.5), (0, 8, 2.5)]


def test_a_newer_version_is_refused():
    with pytest.raises(ValueError, match="has version 2, and this release reads up to 1"):
        parent_of(Before()).restore_state(SLOTS, parent_of(After()).save_state(SLOTS))


def test_columns_follow_their_map():
    after, state = After(width=3), saved_before().save_state(SLOTS)
    after.reserve(2)
    assert not after.restore_state(SLOTS, state, [NEW_COLUMN] * 3)
    assert after.restore_state(SLOTS, state, [1, NEW_COLUMN, 0])
    assert after.arrays["new"]["alpha"][0].tolist() == [2.5, 0, 1.5]
    assert not KeyedState().restore_state(SLOTS, {}, [0])


def test_only_structural_options_are_in_a_fingerprint():
    def ensemble(**gaussian):
        members = [{"type": "gaussian", **gaussian}, "knn"]
        return ScorerOptions.model_validate({"type": "ensemble", "members": members})

    released = [[{"type": "gaussian", "clip": 3.0}, []], [{"type": "knn"}, []]]
    assert ensemble(clip=5).state_fingerprint() == ensemble().state_fingerprint()
    for stored in {"type": "ensemble", "members": released}, ensemble().state_fingerprint():
        assert ensemble(half_life=9).keeps_state_of(stored)
        assert not ensemble(covariance="full").keeps_state_of(stored)
