import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from stream_outlier.analysis.curve import Confusion, Curve, Interval

# Few distinct scores, so that most of them tie.
EVENTS = st.lists(
    st.tuples(st.integers(-3, 4), st.booleans(), st.integers(1, 3)), min_size=2, max_size=40
)


@given(EVENTS)
def test_the_sweep_agrees_with_scikit_learn(events):
    scores, labels, weights = np.array(events, float).T
    assume(0 < labels.sum() < len(labels))
    curve, weighed = Curve.of(scores, labels, weights), {"sample_weight": weights}
    assert curve.roc_auc == pytest.approx(roc_auc_score(labels, scores, **weighed))
    expected = average_precision_score(labels, scores, **weighed)
    assert curve.average_precision == pytest.approx(expected)


@given(EVENTS)
def test_no_cutoff_beats_the_best(events):
    scores, labels, _ = np.array(events, float).T
    assume(0 < labels.sum() < len(labels))
    f1, cutoffs = Curve.of(scores, labels).best()
    assert f1 == max(Confusion.of(scores >= each, labels).f1 for each in scores)
    assert f1 == pytest.approx(f1_score(labels, scores > cutoffs.middle))


def test_an_anomaly_without_a_score_is_missed_and_an_event_without_a_label_ignored():
    curve = Curve.of(np.array([np.nan, 9, 5, 1]), np.array([1, np.nan, 1, 0]))
    assert curve.best() == (2 / 3, (1, 5))


@pytest.mark.parametrize("low", [1.0, math.nextafter(1.0, 2), 1.7e308, -3.0])
def test_the_middle_separates_even_neighbouring_numbers(low):
    high = math.nextafter(low, math.inf)
    assert low <= Interval(low, high).middle < high
