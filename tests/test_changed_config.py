"""What a dump keeps under a changed config, a changed preset or a later release."""

from typing import Literal

import numpy as np
import pytest

from stream_outlier.config import presets
from stream_outlier.core.dump_format import FORMAT
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.features.conditions import Condition, fingerprint_of
from stream_outlier.scorers.base import ScorerOptions
from stream_outlier.scorers.gaussian import GaussianOptions, GaussianScorer
from tests.features.traffic import pipeline_of
from tests.streams import openings, table_of

JUMP = {"field": "f0", "transforms": "difference"}
SLOW = {"field": "f0", "name": "slow", "transforms": "moving_mean"}
COUNT = {"aggregate": "count"}
FIXED = {"type": "fixed", "value": 6}
NOISE = np.random.default_rng(0).normal([0, 1_000, -50], [1, 30, 0.01], (3_000, 3))


def feed(pipeline, start, stop, **faults):
    """Rows of NOISE for one key. A fault sets a field of the last row."""
    values = NOISE[start:stop].copy()
    for field, value in faults.items():
        values[-1, int(field[1])] = value
    return pipeline.process_table(table_of(values, ["a"] * len(values), np.arange(start, stop)))


def changed(before, after, former=None, **sections):
    """A pipeline that takes over from one with an open incident of f0, and what it lost."""
    former = pipeline_of(*before, **{"key": "k", **(former or {})})
    (incident,) = feed(former, 0, 1_000, f0=50).incidents
    pipeline = pipeline_of(*after, **{"key": "k", **sections})
    return pipeline, pipeline.load(former.dump()), incident


def open_ids(pipeline):
    return [each["id"] for each in pipeline.open_incidents()]


@pytest.mark.parametrize(
    ("feature", "sections"),
    [
        ({"name": "level", "direction": "high", "min_deviation": 1}, {}),
        ({}, {"where": {"f0": {"min": -9}}, "memory": "1MB"}),
        ({}, {"scorer": {"type": "gaussian", "clip": 5}}),
        ({}, {"threshold": {"type": "fixed", "value": 7}}),
        ({}, {"incidents": {"open_after": "3 events", "close_after": "1h"}}),
    ],
)
def test_tuning_loses_nothing(feature, sections):
    fixed = {"threshold": FIXED}
    pipeline, lost, incident = changed([JUMP], [JUMP | feature], fixed, **fixed | sections)
    assert (lost, open_ids(pipeline)) == ([], [incident["id"]])
    assert not np.isnan(feed(pipeline, 1_000, 1_001).scores[0])


def test_a_new_threshold_keeps_the_models_and_a_new_scorer_the_incidents():
    pipeline, lost, _ = changed([JUMP], [JUMP], threshold="rate")
    assert lost == ["the cut-offs start afresh, because `threshold` changed"]
    assert pipeline.keys_warming == 0
    pipeline, lost, incident = changed([JUMP], [JUMP], scorer="knn")
    assert lost[0] == "the models start afresh, because `scorer` changed"
    assert (pipeline.keys_warming, open_ids(pipeline)) == (1, [incident["id"]])


def test_reordered_features_go_on_as_if_they_had_always_been_so():
    pipeline, lost, incident = changed([JUMP, "f1", "f2"], ["f2", JUMP, "f1"])
    assert (lost, open_ids(pipeline)) == ([], [incident["id"]])
    unbroken = pipeline_of("f2", JUMP, "f1", key="k")
    feed(unbroken, 0, 1_000, f0=50)
    results, expected = feed(pipeline, 1_000, 2_000), feed(unbroken, 1_000, 2_000)
    np.testing.assert_allclose(results.scores, expected.scores)
    np.testing.assert_allclose(results.cutoffs, expected.cutoffs)


@pytest.mark.parametrize("threshold", [FIXED, "rate"])
@pytest.mark.parametrize(
    ("after", "sentence"),
    [
        (["f2", "f0", "f1"], "the history of `f2` starts afresh"),
        (["f0"], "the history of `f1` is dropped"),
        (["f0", {"field": "f1", "transforms": "log"}], "the history of `f1` starts afresh"),
    ],
)
def test_changing_one_feature_keeps_the_others_and_raises_no_alarm(after, sentence, threshold):
    both = {"scorer": "gaussian", "threshold": threshold}
    pipeline, lost, incident = changed(["f0", "f1"], after, both, **both)
    assert f"{sentence}, because `features` changed" in lost
    assert not any("models" in each or "incidents" in each for each in lost)
    assert open_ids(pipeline) == [incident["id"]]
    assert feed(pipeline, 1_000, 1_001, f0=9).scores[0] > 7
    assert not feed(pipeline, 1_001, 3_000).anomalous.any()
    assert openings(feed(pipeline, 2_999, 3_000, f0=-20)) == [3_000]


@pytest.mark.parametrize("preset", presets.PRESETS)
@pytest.mark.parametrize("after", [["f2", "f0", "f1"], ["f0"], ["f0", JUMP | {"field": "f1"}]])
def test_changing_a_feature_adds_no_alarms_to_those_that_a_preset_has_on_noise(preset, after):
    def alarms(seed, before):
        values = np.random.default_rng(seed).normal([0, 1_000, -50], [1, 30, 0.01], (1_600, 3))
        pipeline = pipeline_of(*after, preset=preset, time=None)
        if before:
            former = pipeline_of(*before, preset=preset, time=None)
            former.process_table(table_of(values[:1_000]))
            pipeline.load(former.dump())
        results = pipeline.process_table(table_of(values[1_000:]))
        assert not np.isnan(results.scores[-1])
        return len(openings(results))

    edited, unchanged, cold = (
        sum(alarms(seed, before) for seed in range(10)) for before in (["f0", "f1"], after, None)
    )
    assert edited <= max(unchanged, cold) + 2


def test_another_feature_leaves_a_transform_its_history():
    pipeline, _, _ = changed([JUMP], [SLOW, JUMP], scorer="knn")
    states = [each for each in pipeline.dump().values() if each.dtype.names == ("last", "met")]
    assert [each["last"].tolist() for each in states] == [[50]]


@pytest.mark.parametrize(
    ("features", "sections", "cause"),
    [
        ([SLOW, "f1"], {}, "`features`"),
        (["f2"], {}, "`features`"),
        ([JUMP, "f1"], {"key": []}, "`key`"),
        ([JUMP, "f1"], {"aggregate": "1m"}, "`aggregate`"),
    ],
)
def test_an_incident_that_cannot_go_on_is_resolved_once(features, sections, cause):
    successor, lost, incident = changed([JUMP, "f1"], features, **sections)
    assert all(cause in sentence for sentence in lost)
    assert any("open incidents" in sentence for sentence in lost)
    pipeline = Pipeline(successor.config)
    pipeline.load(successor.dump())
    results = feed(pipeline, 1_000, 1_001)
    assert results.first_seq == 1_000
    closed = {"status": "resolved", "ended": incident["started"], "interrupted": "config_changed"}
    assert results.incidents == [incident | closed]
    assert not feed(pipeline, 1_001, 3_000).incidents


def test_open_windows_survive_a_new_lateness():
    former = pipeline_of(COUNT, aggregate="1h")
    former.process_table(table_of(np.ones(20), times=np.arange(20)))
    pipeline = pipeline_of(COUNT, aggregate={"every": "1h", "lateness": "5h"})
    assert pipeline.load(former.dump()) == []
    assert pipeline.finish().event(0)["count"] == 20


def test_open_windows_keep_unchanged_features_and_leave_new_ones_blank():
    p50, p90, p10 = (
        {"field": field, "aggregate": "quantile", "q": q}
        for field, q in [("f0", 0.5), ("f1", 0.9), ("f2", 0.1)]
    )
    total = {"field": "f0", "name": "total", "aggregate": "sum"}
    after, windows = [p10, total, COUNT, p50], {"aggregate": "200s", "key": "k"}
    former = pipeline_of(p50, p90, COUNT, p10, **windows)
    pipeline, unbroken = pipeline_of(*after, **windows), pipeline_of(*after, **windows)
    for each in (former, unbroken):
        feed(each, 0, 230)
    assert not any("windows" in sentence for sentence in pipeline.load(former.dump()))
    results, expected = feed(pipeline, 230, 700), feed(unbroken, 230, 700)
    wanted = [expected.event(row) for row in range(3)]
    for window in wanted[:2]:  # These two were open at the change.
        window["total"] = None
    assert [results.event(row) for row in range(len(results))] == wanted


def test_a_new_option_with_a_default_leaves_a_fingerprint_alone():
    class LaterCondition(Condition):
        ignore_case: bool = False

    given = {"min": 500, "not": 503}
    present, later = (kind.model_validate(given) for kind in (Condition, LaterCondition))
    assert fingerprint_of({"status": later}) == fingerprint_of({"status": present})
    other = LaterCondition.model_validate(given | {"ignore_case": True})
    assert fingerprint_of({"status": other}) != fingerprint_of({"status": present})


def test_a_dump_of_a_later_format_is_refused():
    pipeline = pipeline_of("f0")
    with pytest.raises(ValueError, match="upgrade to the release that wrote it"):
        pipeline.load(pipeline.dump() | {"format": np.array(FORMAT + 1)})


class HeirScorer(GaussianScorer):
    def seed(self, slots, former):
        if not isinstance(former, GaussianScorer):
            return False
        self.load(slots, former.dump(slots))
        return True


@pytest.fixture
def release(monkeypatch):
    """Publishes a version of the preset `sensors`, which may use the scorer `heir`."""
    monkeypatch.setattr(ScorerOptions, "_members", ScorerOptions.registered())

    class HeirOptions(GaussianOptions):
        type: Literal["heir"] = "heir"

        def build(self, columns):
            scorer = super().build(columns)
            scorer.__class__ = HeirScorer
            return scorer

    def publish(version, scorer, cutoff=6):
        sections = {"scorer": scorer, "threshold": {"type": "fixed", "value": cutoff}}
        monkeypatch.setitem(presets.PRESETS, "sensors", sections)
        monkeypatch.setitem(presets.PRESET_VERSIONS, "sensors", version)
        return pipeline_of("f0", "f1", key="k", preset="sensors")

    return publish


@pytest.mark.parametrize("scorer", [{"type": "gaussian", "clip": 5}, {"type": "heir"}])
def test_a_retuned_or_seeded_preset_keeps_what_was_learned(release, scorer):
    former = release(1, {"type": "gaussian"})
    (incident,) = feed(former, 0, 1_000, f0=50).incidents
    pipeline = release(2, scorer, cutoff=7)
    assert (pipeline.load(former.dump()), open_ids(pipeline)) == ([], [incident["id"]])
    results = feed(pipeline, 1_000, 1_001)
    assert results.scores.tolist() == feed(former, 1_000, 1_001).scores.tolist()
    assert results.cutoffs.tolist() == [7]


def test_a_preset_whose_scorer_cannot_be_seeded_says_so_and_keeps_incidents(release):
    former = release(1, {"type": "mahalanobis"})
    (incident,) = feed(former, 0, 1_000, f0=50).incidents
    pipeline = release(2, {"type": "heir"})
    assert pipeline.load(former.dump()) == [
        "the models start afresh, because `scorer` changed "
        "(the preset sensors has gone from version 1 to 2)"
    ]
    assert open_ids(pipeline) == [incident["id"]]
    assert not feed(pipeline, 1_000, 2_000).anomalous.any()
