"""What every registered scorer and threshold obeys. A new one is covered once it is registered."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_outlier.scorers.base import ScorerOptions
from stream_outlier.thresholds.base import ThresholdOptions
from tests.streams import pipeline_for, table_of

SIZE, WIDTH = 700, 3
SMALL = {
    "k": 4,
    "window": 60,
    "refit_every": 25,
    "params": {"n_trees": 2, "height": 3, "window_size": 30},
    "value": 3.0,
    "rate": 0.01,
    "incidents": "40/day",
}
"""Options that make windows turn over, and thresholds fire, within a short stream."""


def small(family):
    return [
        {"type": name} | {key: value for key, value in SMALL.items() if key in options.model_fields}
        for name, options in family.registered().items()
    ]


def name_of(setup):
    return "-".join(section["type"] for section in setup.values() if isinstance(section, dict))


SCORERS = [*small(ScorerOptions), {"type": "gaussian", "covariance": "full"}]
SETUPS = [{"scorer": scorer, "threshold": {"type": "rate", "rate": 0.01}} for scorer in SCORERS]
SETUPS += [{"threshold": threshold} for threshold in small(ThresholdOptions)]
SETUPS = [{**setup, "time": "t", "label": "y"} for setup in SETUPS]
UNIT_FREE = [setup for setup in SETUPS if pipeline_for(1, **setup).config.scorer.unit_free]

every_setup = pytest.mark.parametrize("setup", SETUPS, ids=name_of)
unit_free_setups = pytest.mark.parametrize("setup", UNIT_FREE, ids=name_of)
few = settings(max_examples=8)
seeds = st.integers(0, 999)
cuts = st.lists(st.integers(1, SIZE - 1), max_size=12, unique=True).map(sorted)


class Stream:
    """Three keys with spikes, a lasting fault, blanks, copies and stamps out of order."""

    def __init__(self, seed, *, ties=True):
        rng = np.random.default_rng(seed)
        self.keys = rng.choice(["a", "b", "c"], SIZE, p=[0.6, 0.3, 0.1])
        self.times = np.arange(SIZE) * 60 + rng.integers(-90, 90, SIZE)
        self.values = rng.normal(size=(SIZE, WIDTH)) @ rng.normal(size=(WIDTH, WIDTH))
        self.values[rng.random(SIZE) < 0.01, 0] += 40
        self.values[400:550, 1] += 30
        self.values[rng.random(SIZE) < 0.03, 1] = np.nan
        if ties:
            self.values[:, 2] = self.values[:, 2].round()
            self.values[: rng.integers(300), 2] = 0
            self.values[200:240] = self.values[200]

    def table(self, rows):
        return table_of(
            self.values[rows], self.keys[rows], self.times[rows], self.values[rows, 0] > 2
        )


def plain_table(values):
    return table_of(values, times=np.arange(len(values)), labels=np.zeros(len(values)))


def fresh(setup, **sections):
    return pipeline_for(WIDTH, key="k", **setup, **sections)


def outcome(*results):
    return (
        [record for part in results for record in part.score_records()],
        [record for part in results for record in part.anomalies],
        [record for part in results for record in part.incidents],
    )


def pieces(points):
    return [slice(start, end) for start, end in zip([0, *points], [*points, SIZE], strict=True)]


def restarted(pipeline):
    """A new pipeline with the same state, taken through bytes and into other slots."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **pipeline.dump([("c",), ("b",), ("a",)]))
    file.seek(0)
    successor = type(pipeline)(pipeline.config)
    assert successor.load(dict(np.load(file))) == []
    return successor


@every_setup
@few
@given(seeds, st.integers(1, SIZE - 1))
def test_later_events_change_nothing(setup, seed, end):
    stream = Stream(seed)
    whole = fresh(setup).process_table(stream.table(slice(None)))
    start = fresh(setup).process_table(stream.table(slice(end)))
    assert len(whole) == SIZE
    assert start.score_records() == whole.score_records()[:end]


@every_setup
@few
@given(seeds, cuts | st.just(list(range(1, SIZE))))
def test_batch_cuts_never_matter(setup, seed, points):
    stream, pipeline = Stream(seed), fresh(setup)
    parts = [pipeline.process_table(stream.table(rows)) for rows in pieces(points)]
    assert outcome(*parts) == outcome(fresh(setup).process_table(stream.table(slice(None))))


@every_setup
@few
@given(seeds, cuts)
def test_restarts_never_matter(setup, seed, points):
    stream, pipeline, parts = Stream(seed), fresh(setup), []
    for rows in pieces(points):
        parts.append(pipeline.process_table(stream.table(rows)))
        pipeline = restarted(pipeline)
    assert outcome(*parts) == outcome(fresh(setup).process_table(stream.table(slice(None))))


@every_setup
@few
@given(seeds)
def test_keys_scores_are_independent(setup, seed):
    stream = Stream(seed)
    mixed = fresh(setup).process_table(stream.table(slice(None)))
    alone = fresh(setup).process_table(stream.table(stream.keys == "b"))
    np.testing.assert_array_equal(alone.scores, mixed.scores[stream.keys == "b"])


@every_setup
def test_a_dropped_key_starts_afresh(setup):
    stream, pipeline = Stream(0), fresh(setup)
    first = pipeline.process_table(stream.table(slice(None)))
    pipeline.drop([("a",)])
    again = pipeline.process_table(stream.table(stream.keys == "a"))
    np.testing.assert_array_equal(again.scores, first.scores[stream.keys == "a"])


@every_setup
def test_without_learning_nothing_changes(setup):
    stream, pipeline = Stream(0), fresh(setup, learn=False)
    pipeline.train(stream.table(slice(400)))
    # A scorer that looks at the latest values still follows them, so the first pass may differ.
    _, first, second = (pipeline.process_table(stream.table(slice(400, None))) for _ in range(3))
    assert np.isfinite(first.scores).any()
    np.testing.assert_array_equal(first.scores, second.scores)
    np.testing.assert_array_equal(first.cutoffs, second.cutoffs)


@unit_free_setups
@few
@given(seeds, st.sampled_from([1e-3, 1.0, 1e3]), st.sampled_from([0.0, -273.15, 1e6]))
def test_units_never_matter(setup, seed, factor, offset):
    stream = Stream(seed, ties=False)
    before = fresh(setup).process_table(stream.table(slice(None)))
    stream.values[:, :2] = stream.values[:, :2] * factor + offset
    after = fresh(setup).process_table(stream.table(slice(None)))
    np.testing.assert_allclose(after.scores, before.scores, rtol=1e-3, atol=1e-4)
    np.testing.assert_array_equal(after.anomalous, before.anomalous)


@unit_free_setups
@few
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9), seeds)
def test_scores_are_finite_after_warm_up(setup, numbers, seed):
    values = np.random.default_rng(seed).choice(numbers, (300, WIDTH))
    results = pipeline_for(WIDTH, **setup).process_table(plain_table(values))
    assert np.isnan(results.scores[:40]).all()
    assert np.isfinite(results.scores[60:]).all()
    for feature in results.explain(299):
        assert np.isfinite([feature["share"], *feature["expected"]]).all()


@unit_free_setups
def test_higher_is_stranger(setup):
    pipeline = pipeline_for(WIDTH, learn=False, **setup)
    pipeline.train(plain_table(np.random.default_rng(0).normal(size=(300, WIDTH))))
    probes = np.outer([0, 5, 50, 1e6, 1e30], np.ones(WIDTH))
    assert (np.diff(pipeline.process_table(plain_table(probes)).scores) > 0).all()


@every_setup
def test_memory_is_bounded(setup):
    pipeline, sizes = pipeline_for(WIDTH, **setup), []
    for size in (3, 2_100, 2_000):
        pipeline.process_table(plain_table(np.random.default_rng(size).normal(size=(size, WIDTH))))
        sizes.append(sum(entry.nbytes for entry in pipeline.dump().values()))
    assert sizes[0] < 10_000
    assert sizes[2] <= sizes[1] + 1_500, "beyond what an open incident takes"
