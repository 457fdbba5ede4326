import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, f1_score
from sklearn.neighbors import NearestNeighbors

from stream_outlier import LabeledKNN


@pytest.fixture
def cauchy(data_dir):
    rows = np.loadtxt(data_dir / "textbook" / "cauchy.csv", delimiter=",", skiprows=1)
    return rows[:, :-1], rows[:, -1]


def trained(values, labels, k):
    detector = LabeledKNN(k, scale="none")
    detector.learn_many(values, labels)
    return detector


def hits_false_missed(labels, flags):
    (_, false), (missed, hits) = confusion_matrix(labels, flags)
    return hits, false, missed


@pytest.mark.parametrize("share", [0.03, 0.5, 0.97])
def test_equals_the_formula_on_the_window_and_the_anomalies_before_it(share):
    rng, window, k = np.random.default_rng(0), 60, 7
    values, labels = rng.normal(size=(900, 3)), rng.random(900) < share
    scores = LabeledKNN(k, window, scale="none").score_learn_many(values, labels)
    for row in range(window, 900, 9):
        held = np.r_[np.flatnonzero(labels[: row - window])[-window:], row - window : row]
        near = NearestNeighbors(n_neighbors=k).fit(values[held]).kneighbors(values[[row]])[1][0]
        votes, anomalous = labels[held][near].sum(), labels[held].sum()
        odds = ((len(held) - anomalous) * votes + 1e-4) / (anomalous * (k - votes) + 1e-4)
        assert scores[row] == pytest.approx(np.log(odds))


def test_one_at_a_time_is_the_same():
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(300, 2)), rng.random(300) < 0.1
    detector, scores = LabeledKNN(window=80), []
    for event, label in zip(values, labels, strict=True):
        scores.append(detector.score_one(dict(enumerate(event))))
        detector.learn_one(dict(enumerate(event)), label)
    assert scores == np.nan_to_num(LabeledKNN(window=80).score_learn_many(values, labels)).tolist()


def test_cauchy_leave_one_out(cauchy):
    values, labels = cauchy
    scores = trained(values[:700], labels[:700], 7).score_window()
    for cutoff in (2.11, 2.97):
        assert f1_score(labels[:700], scores > cutoff) == pytest.approx(4 / 11)
    scores = trained(values, labels, 7).score_window()
    assert hits_false_missed(labels[700:], scores[700:] > 2.5) == (3, 3, 3)


def test_cauchy_held_out(cauchy):
    values, labels = cauchy
    scores = trained(values[:700], labels[:700], 7).score_many(values[700:])
    assert hits_false_missed(labels[700:], scores > 2.5) == (3, 5, 3)
