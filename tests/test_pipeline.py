"""Intake, eviction, and what survives a changed config."""

from itertools import pairwise

import numpy as np
import pytest

from stream_outlier.model.limits import MAX_KEY_CHARACTERS
from stream_outlier.model.results import join
from stream_outlier.model.state import is_lent
from tests.features.traffic import pipeline_of
from tests.streams import openings, pipeline_for, table_of

COUNT = {"aggregate": "count"}


def test_rows_without_a_key_or_any_number_are_rejected():
    events = [
        {"k": "a", "x": 1, "y": 2},
        {"x": 1, "y": 2},
        {"k": "", "x": 1},
        {"k": "k" * (MAX_KEY_CHARACTERS + 1), "x": 1},
        {"k": "a", "x": "Bad", "y": None},
        {"k": "a", "y": 2},
    ]
    results = pipeline_of("x", "y", key="k", time=None).process(events)
    assert [each.reason for each in results.rejected] == ["key", "key", "key", "blank"]
    assert [results.event(row) for row in range(len(results))] == [events[0], events[5]]
    assert (results.read, results.blanks) == (2, {"x": 1})


def test_a_value_out_of_range_is_a_blank():
    pipeline = pipeline_of({"field": "f0", "range": [-40, 125]}, "f1", time=None)
    results = pipeline.process_table(table_of([[-40, 1], [125, 1], [-127, 1], [4e9, np.nan]]))
    np.testing.assert_array_equal(results.bands()[0, :, 0], [-40, 125, np.nan])
    assert (results.blanks, len(results.rejected)) == ({"f0": 1}, 1)


def held(pipeline, keys):
    return [key for key in keys if len(pipeline.dump([(key,)])["keys.last_seen"])]


def test_the_least_recently_seen_keys_go_first():
    names = [f"k{index}" for index in range(300)]
    keys = [key for name in names for key in (name, "busy")]
    pipeline = pipeline_of("f0", key="k", memory="100KB", time=None)
    results = pipeline.process_table(table_of(np.ones(600), keys))
    assert 0 < results.evicted == 301 - pipeline.keys_held
    assert held(pipeline, [*names, "busy"]) == [*names[results.evicted :], "busy"]
    assert [record["key"]["k"] for record in results.score_records()] == keys


def test_a_key_with_an_open_incident_is_never_evicted():
    values = np.r_[np.random.default_rng(0).normal(size=400), 50, np.ones(300)]
    keys = ["calm"] * 200 + ["alarmed"] * 201 + [f"k{index}" for index in range(300)]
    pipeline = pipeline_of("f0", key="k", memory="100KB", time=None)
    assert openings(pipeline.process_table(table_of(values, keys))) == [400]
    assert held(pipeline, ["calm", "alarmed"]) == ["alarmed"]


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_eviction_is_the_same_under_any_cuts_and_restarts(seed, windows):
    rng, size = np.random.default_rng(seed), 4_000
    keys = np.where(rng.random(size) < 0.7, rng.integers(0, 3, size), rng.integers(3, 500, size))
    values, times = rng.standard_t(2, size), np.arange(size)

    def run(points):
        parts, state = [], None
        for start, end in pairwise([0, *points, size]):
            pipeline = pipeline_of(
                {"field": "f0", "transforms": "difference"},
                *[COUNT] * windows,
                key="k",
                memory="150KB",
                threshold={"type": "fixed", "value": 3},
                where={"f0": {"min": -2}},
                aggregate="10s" if windows else None,
            )
            if state:
                pipeline.load(state)
            rows = slice(start, end)
            parts.append(pipeline.process_table(table_of(values[rows], keys[rows], times[rows])))
            state = pipeline.dump()
        results = join(0, parts)
        counts = results.evicted, results.read, results.filtered
        return counts, results.score_records(), results.anomalies, results.incidents

    whole = run([])
    assert all(whole[0])
    assert whole[2]
    assert run(np.unique(rng.integers(1, size, 20)).tolist()) == whole


JUMP = {"field": "f0", "transforms": "difference"}
SLOW = {"field": "f0", "name": "slow", "transforms": "moving_mean"}


def changed(*features, **sections):
    """A pipeline that takes over from one with an open incident, and what it discarded."""
    values = np.r_[np.random.default_rng(0).normal(size=300), 50]
    former = pipeline_of(JUMP, key="k")
    (incident,) = former.process_table(table_of(values, ["a"] * 301, np.arange(301))).incidents
    pipeline = pipeline_of(*features, **{"key": "k", **sections})
    return pipeline, pipeline.load(former.dump()), incident


def go_on(pipeline):
    return pipeline.process_table(table_of([50.0], ["a"], [301]))


def test_options_that_leave_state_its_meaning_discard_nothing():
    feature = {**JUMP, "name": "level", "direction": "high", "min_deviation": 1}
    pipeline, discarded, incident = changed(feature, where={"f0": {"min": 0}}, memory="1MB")
    assert discarded == []
    assert [each["id"] for each in pipeline.open_incidents()] == [incident["id"]]
    assert go_on(pipeline).score_records()[0]["score"] is not None


def test_a_new_threshold_keeps_the_models_and_a_new_scorer_the_incidents():
    pipeline, discarded, _ = changed(JUMP, threshold={"type": "fixed", "value": 3})
    assert discarded == ["the cut-offs start afresh, because `threshold` changed"]
    assert pipeline.keys_warming == 0
    pipeline, discarded, _ = changed(JUMP, scorer="knn")
    assert discarded[0] == "the models start afresh, because `scorer` changed"
    assert (pipeline.keys_warming, len(pipeline.open_incidents())) == (1, 1)


def test_another_feature_leaves_a_transform_its_history():
    pipeline, discarded, _ = changed(SLOW, JUMP)
    assert "the models start afresh, because `features` changed" in discarded
    state = pipeline.dump()
    assert [state[name]["last"].tolist() for name in state if _is_difference(state[name])] == [[50]]


def _is_difference(entry):
    return entry.dtype.names == ("last", "met")


@pytest.mark.parametrize(
    ("features", "sections", "cause"),
    [
        (["f0", SLOW], {}, "`features`"),
        ([JUMP], {"key": []}, "`key`"),
        ([JUMP], {"aggregate": "1m"}, "`aggregate`"),
    ],
)
def test_an_incident_that_cannot_go_on_is_resolved_once(features, sections, cause):
    successor, discarded, incident = changed(*features, **sections)
    assert all(cause in sentence for sentence in discarded)
    assert any("open incidents" in sentence for sentence in discarded)
    pipeline = type(successor)(successor.config)
    pipeline.load(successor.dump())
    results = go_on(pipeline)
    assert results.first_seq == 301
    assert results.incidents == [{**incident, "status": "resolved", "ended": incident["started"]}]
    assert not go_on(pipeline).incidents


def test_open_windows_survive_a_new_lateness():
    former = pipeline_of(COUNT, aggregate="1h")
    former.process_table(table_of(np.ones(20), times=np.arange(20)))
    pipeline = pipeline_of(COUNT, aggregate={"every": "1h", "lateness": "5h"})
    assert pipeline.load(former.dump()) == []
    assert pipeline.finish().event(0)["count"] == 20


def test_a_dump_of_very_many_keys_is_a_copy_unless_it_is_lent():
    pipeline, keys = pipeline_for(1, key="k"), np.arange(30_000)
    pipeline.process_table(table_of(np.ones(len(keys)), keys))
    copied, lent = pipeline.dump(), pipeline.dump(lend=True)
    pipeline.process_table(table_of(np.ones(len(keys)), keys))
    assert is_lent(lent["scorer.heads"])
    assert set(lent["scorer.heads"]["count"]) == {2}
    assert set(copied["scorer.heads"]["count"]) == {1}
    assert pipeline_for(1, key="k").load(copied) == []


def test_giving_back_the_first_rows_of_very_many_keys_changes_no_score():
    keys, values = np.arange(12_000), np.random.default_rng(0).normal(size=(70, 12_000))
    pipeline, scores = pipeline_for(1, key="k"), []
    for turn, row in enumerate(values):
        # Key 0 joins late, and is still collecting its first rows when the others are done.
        skip = int(turn < 12)
        scores.append(pipeline.process_table(table_of(row[skip:], keys[skip:])).scores[0])
    assert not pipeline.dump()["scorer.first"].any()
    alone = pipeline_for(1).process_table(table_of(values[12:, 0])).scores
    np.testing.assert_array_equal(scores[12:], alone)
