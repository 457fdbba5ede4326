"""The invariants as small named checks, in the manner of scikit-learn's estimator checks.

Each takes a setup and a seed, and raises AssertionError. The streams are short, so choose options
under which a window turns over, and a threshold fires, within a few hundred events.
"""

import gc
import io
import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from stream_outlier.batch import SECOND, Batch
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.model.results import Results
from stream_outlier.testing.streams import (
    FEATURES,
    SIZE,
    EventDicts,
    Setup,
    awkward_events,
    cut_at_random,
    pipeline_for,
    plain_events,
)

Check = Callable[[Setup, int], None]

_KEYS_MEASURED = 8
_BYTES_UNCOUNTED = 24_000
"""Room for what no key owns, such as a component's own Python objects."""


def check_scorer(scorer: str | Mapping[str, Any], seed: int = 0) -> None:
    """Run every check that applies to a scorer, which is written as in a config."""
    _run_all({"scorer": scorer, "threshold": {"type": "rate", "rate": 0.01}}, seed)


def check_threshold(threshold: str | Mapping[str, Any], seed: int = 0) -> None:
    """Run every check on a threshold, which is written as in a config."""
    _run_all({"threshold": threshold}, seed)


def checks_for(setup: Setup) -> list[Check]:
    """The checks that apply to a setup, for a test runner to call one by one."""
    checks: list[Check] = [
        check_later_events_change_nothing,
        check_batch_cuts_never_matter,
        check_restarts_never_matter,
        check_keys_are_independent,
        check_a_dropped_key_starts_afresh,
        check_without_learning_nothing_changes,
        check_memory_is_bounded,
    ]
    if pipeline_for(setup).config.scorer.unit_free:
        checks += [check_units_never_matter, check_scores_are_finite, check_higher_is_stranger]
    return checks


def check_later_events_change_nothing(setup: Setup, seed: int) -> None:
    events = awkward_events(seed)
    end = np.random.default_rng(seed).integers(SIZE // 4, SIZE)
    whole, start = pipeline_for(setup).process(events), pipeline_for(setup).process(events[:end])
    assert len(whole) == SIZE, "events were rejected"
    assert start.score_records() == whole.score_records()[:end], "a score used a later event"


def check_batch_cuts_never_matter(setup: Setup, seed: int) -> None:
    events = awkward_events(seed)
    whole = _records(pipeline_for(setup).process(events))
    for batches in cut_at_random(events, seed), [[event] for event in events]:
        parts = map(pipeline_for(setup).process, batches)
        assert _records(*parts) == whole, f"{len(batches)} batches give other records than one"


def check_restarts_never_matter(setup: Setup, seed: int) -> None:
    events, pipeline, parts = awkward_events(seed), pipeline_for(setup), []
    for batch in cut_at_random(events, seed):
        parts.append(pipeline.process(batch))
        pipeline = _restarted(pipeline)
    whole = pipeline_for(setup).process(events)
    assert _records(*parts) == _records(whole), "some state is lost between a dump and a load"


def check_keys_are_independent(setup: Setup, seed: int) -> None:
    events = awkward_events(seed)
    mixed = pipeline_for(setup).process(events)
    _assert_key_repeats("b", events, mixed, pipeline_for(setup))


def check_a_dropped_key_starts_afresh(setup: Setup, seed: int) -> None:
    events, pipeline = awkward_events(seed), pipeline_for(setup)
    first = pipeline.process(events)
    pipeline.drop([("a",)])
    _assert_key_repeats("a", events, first, pipeline)


def check_without_learning_nothing_changes(setup: Setup, seed: int) -> None:
    events = plain_events(np.random.default_rng(seed).normal(size=(SIZE, len(FEATURES))))
    pipeline = pipeline_for(setup, learn=False)
    pipeline.train(events[:400])
    # Moving averages still follow the latest values, and take some passes to settle.
    *_, first, second = (pipeline.process(events[400:]) for _ in range(10))
    assert np.isfinite(first.scores).any(), "nothing was scored after 400 events"
    assert_allclose(first.scores, second.scores, rtol=1e-6)
    assert_array_equal(first.cutoffs, second.cutoffs)


def check_memory_is_bounded(setup: Setup, seed: int) -> None:
    """Memory stops growing, and `sizes`, by which keys are evicted, accounts for it."""
    pipeline, rng = pipeline_for(setup), np.random.default_rng(seed)
    keys, rows = np.arange(_KEYS_MEASURED), 600 * _KEYS_MEASURED

    def usage() -> list[tuple[int, int]]:
        """The bytes allocated and the bytes reported, after each of two equal stretches."""
        scorer = pipeline.config.scorer.build(pipeline.columns)
        threshold = pipeline.config.threshold.build(pipeline.columns)
        scorer.reserve(len(keys))
        threshold.reserve(len(keys))
        measured = []
        for start in 0, rows:
            batch = Batch(
                rng.normal(size=(rows, len(FEATURES))),
                np.resize(keys, rows),
                (start + np.arange(rows)) * SECOND,
            )
            threshold.cutoffs(batch, *scorer.process(batch)[:2], True)
            del batch
            gc.collect()
            reported = scorer.sizes(keys).sum() + threshold.sizes(keys).sum()
            measured.append((tracemalloc.get_traced_memory()[0], int(reported)))
        return measured

    usage()  # Imports and compiles whatever it needs.
    tracemalloc.start()
    try:
        (before, reported_before), (after, reported) = usage()
    finally:
        tracemalloc.stop()
    assert after <= 1.1 * before + _BYTES_UNCOUNTED, f"memory grew from {before} to {after} bytes"
    assert reported <= 1.1 * reported_before, f"sizes grew from {reported_before} to {reported}"
    assert after <= 2 * reported + _BYTES_UNCOUNTED, f"sizes tells of {reported} of {after} bytes"


def check_units_never_matter(setup: Setup, seed: int) -> None:
    events = awkward_events(seed, ties=False)
    before = pipeline_for(setup).process(events)
    for factor, offset in (1e-3, -273.15), (1.0, 1e6), (1e3, 0.0):
        converted = [
            event | {name: event[name] * factor + offset for name in ("f0", "f1") if name in event}
            for event in events
        ]
        after = pipeline_for(setup).process(converted)
        assert_allclose(after.scores, before.scores, rtol=1e-3, atol=1e-4)
        assert_array_equal(after.anomalous, before.anomalous)


def check_scores_are_finite(setup: Setup, seed: int) -> None:
    """After warm-up, and on streams of a few distinct numbers of any magnitude."""
    rng = np.random.default_rng(seed)
    edges = [0.0, 1.0, 5e-324, 1e-300, 1e150, np.finfo(float).max]
    for count in 1, 2, 3, 9:
        sizes = rng.choice([*edges, *10 ** rng.uniform(-308, 308, 4), *rng.random(2)], count)
        values = rng.choice(sizes * rng.choice([-1, 1], count), (300, len(FEATURES)))
        results = pipeline_for(setup).process(plain_events(values))
        assert np.isnan(results.scores[0]), "the first event has nothing to be scored against"
        assert np.isfinite(results.scores[np.isnan(results.scores).argmin() :]).all(), sizes
        for feature in results.explain(299):
            assert np.isfinite([feature["share"], *feature["expected"]]).all(), sizes


def check_higher_is_stranger(setup: Setup, seed: int) -> None:
    pipeline = pipeline_for(setup, learn=False)
    pipeline.train(plain_events(np.random.default_rng(seed).normal(size=(300, len(FEATURES)))))
    ever_stranger = np.outer([0, 8, 80, 1e6, 1e30], np.ones(len(FEATURES)))
    scores = pipeline.process(plain_events(ever_stranger)).scores
    assert (np.diff(scores) > 0).all(), f"the scores do not keep rising: {scores}"


def _run_all(setup: Setup, seed: int) -> None:
    for check in checks_for(setup):
        check(setup, seed)


def _records(*results: Results) -> list[list[Any]]:
    return [
        [record for part in results for record in part.score_records()],
        [record for part in results for record in part.anomalies],
        [record for part in results for record in part.incidents],
    ]


def _restarted(pipeline: Pipeline) -> Pipeline:
    """A new pipeline with the same state, taken through bytes and into other slots."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **pipeline.dump([("c",), ("b",), ("a",)]))
    file.seek(0)
    successor = Pipeline(pipeline.config)
    losses = successor.load(dict(np.load(file)))
    assert not losses, losses
    return successor


def _assert_key_repeats(key: str, events: EventDicts, first: Results, pipeline: Pipeline) -> None:
    """One key's events alone give `pipeline` the results that they had among all in `first`."""
    own = np.array([event["key"] == key for event in events])
    again = pipeline.process([event for event in events if event["key"] == key])
    assert_array_equal(again.scores, first.scores[own], "the scores differ")
    if not pipeline.config.threshold.pools_keys:
        assert_array_equal(again.cutoffs, first.cutoffs[own], "the cut-offs differ")
