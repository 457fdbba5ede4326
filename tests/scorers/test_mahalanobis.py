import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import MinCovDet

from stream_outlier import Mahalanobis


def fitted(values, **options):
    detector = Mahalanobis(window=len(values), **options)
    detector.learn_many(values)
    return detector


def test_wide_contamination_leaves_the_variance_small():
    plain, robust = [], []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        values = rng.permutation(np.r_[rng.normal(size=70), rng.normal(0, 10, 30)])
        plain.append(values.var())
        robust.append(fitted(values).variance[0])
    assert np.mean(plain) == pytest.approx(31, abs=2)
    assert np.quantile(robust, 0.95) < 3


def test_clean_data_gives_its_own_covariance_and_chi_square_distances():
    rng = np.random.default_rng(0)
    detector = fitted(rng.normal(size=(20_000, 5)), refit_every=5_000)
    np.testing.assert_allclose(detector.covariance_matrix, np.eye(5), atol=0.05)
    squared = detector.score_many(rng.normal(size=(20_000, 5))) ** 2
    assert stats.kstest(squared, stats.chi2(5).cdf).statistic < 0.02


@pytest.mark.parametrize("far", [8, 1e3, 1e9])
def test_a_tight_far_cluster_is_flagged_and_moves_nothing(far):
    rng = np.random.default_rng(0)
    values, cluster = rng.normal(size=(3_000, 4)), rng.random(3_000) < 0.2
    values[cluster] = far + 0.01 * values[cluster]
    detector = Mahalanobis()
    scores = detector.score_learn_many(values)[1_000:]
    assert scores[cluster[1_000:]].min() > scores[~cluster[1_000:]].max()
    assert np.abs(detector.mean).max() < 0.15


def test_agrees_with_scikit_learn_on_contaminated_data():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_000, 4)) @ rng.normal(size=(4, 4))
    values[::8] += rng.normal(20, 3, (125, 4))
    oracle = MinCovDet(support_fraction=0.7, random_state=0).fit(values)
    scores = fitted(values).score_many(values)
    np.testing.assert_allclose(scores, np.sqrt(oracle.mahalanobis(values)), rtol=0.1, atol=0.1)


def test_the_fit_changes_only_on_schedule():
    values = np.random.default_rng(0).normal(size=(1_500, 2))
    detector = Mahalanobis(window=200, refit_every=100)
    detector.learn_many(values[:1_000])
    frozen = detector.score_many(values[1_000:])
    streamed = detector.score_learn_many(values[1_000:])
    assert (frozen[:100] == streamed[:100]).all()
    assert (frozen[100:] != streamed[100:]).all()


def test_more_features_than_points_still_ranks_a_spike_first():
    values = np.random.default_rng(0).normal(size=(300, 60))
    values[-1, 0] = 40
    scores = Mahalanobis(window=50).score_learn_many(values)
    assert np.isfinite(scores[50:]).all()
    assert np.nanargmax(scores) == 299
