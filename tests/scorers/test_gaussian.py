import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import precision_recall_curve

from stream_outlier import Gaussian


def plain(covariance="diagonal"):
    return Gaussian(covariance, half_life=None, clip=None)


def correlated(size, width, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(size, width)) @ rng.normal(size=(width, width)) + 50


def distance(event, history, weights=None):
    deviation = event - np.average(history, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(history.T, ddof=0, aweights=weights))
    return np.sqrt(deviation @ np.linalg.solve(covariance, deviation))


@pytest.fixture
def textbook(data_dir):
    return lambda name: np.loadtxt(data_dir / "textbook" / f"{name}.csv", delimiter=",", skiprows=1)


def best_f1(detector, labelled):
    scores = detector.score_many(labelled[:, :-1])
    precision, recall, _ = precision_recall_curve(labelled[:, -1], scores)
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-300))


def test_diagonal_is_the_root_of_summed_squared_z_scores():
    values = correlated(400, 5)
    scores = plain().score_learn_many(values)
    assert np.isnan(scores[:50]).all()
    for row in range(50, 400):
        z = (values[row] - values[:row].mean(axis=0)) / values[:row].std(axis=0)
        assert scores[row] == pytest.approx(np.linalg.norm(z), rel=1e-10)


@pytest.mark.parametrize("width", [1, 3, 20])
def test_full_is_the_mahalanobis_distance(width):
    values = correlated(900, width) + np.random.default_rng(1).normal(size=(900, width))
    scores = plain("full").score_learn_many(values)
    for row in range(300, 900, 7):
        assert scores[row] == pytest.approx(distance(values[row], values[:row]), rel=1e-9)


def test_half_life_halves_the_weight_of_old_events():
    values = correlated(3_001, 3)
    scores = Gaussian("full", half_life=50, clip=None).score_learn_many(values)
    weights = 0.5 ** (np.arange(3_000)[::-1] / 50)
    assert scores[-1] == pytest.approx(distance(values[-1], values[:-1], weights), rel=1e-9)


def test_blanks_leave_the_distance_of_the_other_features():
    values = correlated(2_000, 5)
    detector = plain("full")
    detector.learn_many(values)
    event = values[0] + 1
    event[[1, 3]] = np.nan
    expected = distance(event[[0, 2, 4]], values[:, [0, 2, 4]])
    assert detector.score_many([event])[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_log_density(covariance):
    values = correlated(2_000, 4)
    detector = plain(covariance)
    detector.learn_many(values)
    matrix = np.cov(values.T, ddof=0) if covariance == "full" else np.diag(values.var(axis=0))
    expected = stats.multivariate_normal(values.mean(axis=0), matrix).logpdf(values[:9] * 3)
    np.testing.assert_allclose(detector.covariance_matrix, matrix, rtol=1e-9)
    np.testing.assert_allclose(detector.log_density_many(values[:9] * 3), expected, rtol=1e-9)


def test_unit_variance_squared_distances():
    values = np.random.default_rng(0).normal(size=500)
    detector = plain()
    detector.learn_many(stats.zscore(values) + 1)
    np.testing.assert_allclose(detector.score_many([-1, 0, 1]) ** 2, [4, 1, 0], atol=1e-12)


def test_ex8_first_set(textbook):
    detector = plain()
    detector.learn_many(textbook("ex8data1_train"))
    assert detector.mean == pytest.approx([14.112226, 14.997711], abs=1e-6)
    assert detector.variance == pytest.approx([1.832631, 1.709745], abs=1e-6)
    assert best_f1(detector, textbook("ex8data1_validation")) == pytest.approx(0.875)


def test_ex8_second_set(textbook):
    detector = plain()
    detector.learn_many(textbook("ex8data2_train"))
    log_densities = detector.log_density_many(textbook("ex8data2_train"))
    assert (log_densities < np.log(1.377229e-18)).sum() == 117
    assert best_f1(detector, textbook("ex8data2_validation")) == pytest.approx(0.75)


@pytest.mark.parametrize("glitch", [4294967295, 9.9e37, 1e200])
@pytest.mark.parametrize("blanks", [0, 0.3])
def test_a_full_covariance_that_learns_glitches_plainly_goes_on_scoring(glitch, blanks):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 20))
    values[rng.random(values.shape) < 0.002] = glitch
    values[rng.random(values.shape) < blanks] = np.nan
    scores = plain("full").score_learn_many(values)[200:]
    assert np.isfinite(scores).all()
    assert (scores > 0).all()
