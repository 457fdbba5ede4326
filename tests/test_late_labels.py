import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline

SECTIONS = {
    "key": "shop",
    "time": "ts",
    "features": ["amount", "hour"],
    "label": {"field": "fraud", "id": "id"},
    "scorer": {"type": "labeled_knn", "k": 3, "window": 100},
    "threshold": {"type": "fixed", "value": 1},
}


def pipeline(wait=1_000, **sections):
    label = {**SECTIONS["label"], "wait": wait}
    return Pipeline(Config.model_validate({**SECTIONS, "label": label, **sections}))


def payments(delay, size=1_500):
    """One in 25 is a fraud of a kind, whose chargeback comes so many payments later."""
    rng, records, due = np.random.default_rng(0), [], {}
    for number in range(size):
        amount, hour = rng.normal(size=2) + 8 * (number % 25 == 0)
        records.append({"id": f"p{number}", "shop": number % 2, "amount": amount, "hour": hour})
        records[-1]["ts"] = 1.7e9 + number
        if number % 25 == 0:
            due[number + delay] = {"id": f"p{number}", "fraud": "yes"}
        if number in due:
            records.append(due[number])
    return records


def test_a_label_right_after_its_event_equals_one_that_came_with_it():
    events = [record for record in payments(0) if "amount" in record]
    together = [event | {"fraud": row % 25 == 0} for row, event in enumerate(events)]
    late = pipeline().process(payments(0))
    np.testing.assert_array_equal(late.scores, pipeline().process(together).scores)
    assert late.late_labels == dict.fromkeys(range(0, 1_500, 25), 1.0)
    assert not late.rejected


@pytest.mark.parametrize("delay", [30, 500])
def test_chargebacks_teach_it_even_after_their_events_left_the_window(delay):
    results = pipeline().process(payments(delay))
    assert np.isfinite(results.scores[200:]).all()
    flagged = np.flatnonzero(results.anomalous[1_000:]) + 1_000
    assert len(flagged) >= 15
    assert (flagged % 25 == 0).all()


def test_labels_past_the_wait_are_counted():
    results = pipeline(wait=20).process(payments(30))
    assert (results.unmatched_labels, results.late_labels) == (59, {})


def test_waiting_takes_bounded_memory():
    sizes = []
    for size in (3_000, 6_000):
        held = pipeline(wait=50, scorer="gaussian", threshold={"type": "fixed", "value": 99})
        held.process(payments(10, size))
        sizes.append(sum(entry.nbytes for entry in held.dump().values()))
    assert sizes[0] == sizes[1]


@settings(max_examples=10)
@given(st.lists(st.integers(1, 1_500), max_size=20, unique=True).map(sorted))
def test_cuts_and_restarts_never_matter(cuts):
    records, current, scores, labels = payments(40), pipeline(), [], {}
    for start, end in zip([0, *cuts], [*cuts, len(records)], strict=True):
        results = current.process(records[start:end])
        scores.append(results.scores)
        labels |= results.late_labels
        state, current = current.dump([("1",), ("0",)]), pipeline()
        assert current.load(state) == []
    whole = pipeline().process(records)
    np.testing.assert_array_equal(np.concatenate(scores), whole.scores)
    assert labels == whole.late_labels


def test_a_label_does_not_reach_the_key_that_took_an_evicted_ones_place():
    current = pipeline()
    current.process([{"id": "x", "shop": "old", "amount": 9, "hour": 9, "ts": 1e9}])
    current.drop([("old",)])
    current.process([{"id": "y", "shop": "new", "amount": 1, "hour": 1, "ts": 1e9}])
    assert current.process([{"id": "x", "fraud": 1}]).late_labels == {0: 1}
    assert not len(current.dump()["scorer.archive"])


def test_backtest_judges_events_by_their_late_labels(tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps(SECTIONS))
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in payments(10)))
    command = [sys.executable, "-m", "stream_outlier", "backtest", "c.yaml", "in.jsonl", "--json"]
    figures = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert figures["recall"] > 0.9
    assert figures["precision"] > 0.9


def test_events_that_could_not_be_told_from_late_labels_are_refused():
    with pytest.raises(ValueError, match="these read none"):
        pipeline(features=[{"transforms": "since_last"}])
