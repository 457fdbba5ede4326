import numpy as np
import pytest
from scipy import stats

from tests.streams import CORE_SCORERS, run


def test_cutoff_is_the_bonferroni_quantile():
    results = run(np.zeros((1, 3)), threshold={"type": "chi2", "alpha": 0.1, "tests": 500})
    assert results.cutoffs[0] ** 2 == pytest.approx(stats.chi2.isf(0.1 / 500, 3))


def test_one_sided_cutoff_is_the_normal_quantile():
    features = [{"field": "f0", "direction": "high"}]
    results = run([0], features=features, threshold={"type": "chi2", "alpha": 0.01})
    assert results.cutoffs[0] == pytest.approx(stats.norm.isf(0.01))


@pytest.mark.parametrize("scorer", ["gaussian", "gaussian-full", "mahalanobis"])
@pytest.mark.parametrize("direction", ["both", "low"])
def test_flags_alpha_of_gaussian_data(scorer, direction):
    values = np.random.default_rng(0).normal(size=(100_000, 3))
    results = run(
        values,
        features=["f0", "f1", {"field": "f2", "direction": direction}],
        scorer=CORE_SCORERS[scorer],
        threshold={"type": "chi2", "alpha": 0.01},
    )
    assert results.anomalous.mean() == pytest.approx(0.01, rel=0.2)
