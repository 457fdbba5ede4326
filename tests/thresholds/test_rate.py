import numpy as np
import pytest

from stream_outlier.batch import Batch, Column
from stream_outlier.scorers.base import ScorerOptions
from stream_outlier.thresholds.rate import RateOptions
from tests.streams import CORE_SCORERS, flagged, run

CONTINUOUS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
}
COUNTS = {
    "rare": lambda rng, shape: rng.poisson(0.3, shape),
    "common": lambda rng, shape: rng.poisson(40, shape),
    "bursty": lambda rng, shape: rng.geometric(0.3, shape),
}
EVENTS = 400_000


@pytest.fixture(params=CORE_SCORERS.values(), ids=CORE_SCORERS)
def scorer(request):
    return request.param


def verdicts(scores, rate, resolutions=None):
    threshold = RateOptions(rate=rate).build([])
    threshold.reserve(1)
    batch = Batch(np.empty((0, 0)), np.zeros(len(scores), np.int64))
    resolutions = np.zeros(len(scores)) if resolutions is None else resolutions
    return scores > threshold.cutoffs(batch, scores, resolutions, True)


def flagged_over_asked(options, draw):
    values = draw(np.random.default_rng(1), (EVENTS, 2)).astype(float)
    scorer = ScorerOptions.model_validate(options).build([Column("a"), Column("b")])
    scorer.reserve(1)
    scores, resolutions, _ = scorer.process(Batch(values, np.zeros(EVENTS, int)), explain=False)
    return [verdicts(scores, rate, resolutions).mean() / rate for rate in (1e-3, 1e-4)]


@pytest.mark.parametrize("draw", CONTINUOUS.values(), ids=CONTINUOUS)
def test_flags_the_share_asked(scorer, draw):
    assert flagged_over_asked(scorer, draw) == pytest.approx([1, 1], abs=0.5)


@pytest.mark.parametrize("draw", COUNTS.values(), ids=COUNTS)
def test_counts_are_not_flagged_more_than_asked(scorer, draw):
    assert max(flagged_over_asked(scorer, draw)) <= 1.5


@pytest.mark.parametrize("rate", [0.25, 0.05, 0.01])
def test_large_shares(rate):
    scores = np.random.default_rng(0).gamma(2, size=100_000)
    assert verdicts(scores, rate).mean() == pytest.approx(rate, rel=0.15)


@pytest.mark.parametrize("factor", [0.2, 5])
def test_follows_drift(factor):
    scores = np.abs(np.random.default_rng(0).normal(size=200_000))
    scores[50_000:] *= factor
    assert verdicts(scores, 1e-3)[65_000:].mean() == pytest.approx(1e-3, rel=0.3)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("seed", range(10))
def test_a_spike_alerts_on_a_young_key_and_after_a_long_fault(scorer, width, seed):
    values = np.random.default_rng(seed).normal(size=(1_000, width))
    values[[300, 950], 0] = 20
    values[400:900, 0] += 20
    results = run(values, scorer=scorer)
    assert results.anomalous[[300, 950]].all()


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_fault_is_held_back_through_its_ordinary_moments(scorer, seed):
    values = np.random.default_rng(seed).normal(size=(3_600, 3))
    values[3_000:3_500] *= 10
    values[-1, 0] = 20
    assert run(values, scorer=scorer).anomalous[-1]


def test_the_start_of_a_noisy_fault_does_not_raise_the_bar():
    """With one feature, half of its scores are ordinary, so it takes a while to look like a run."""
    scores = np.abs(np.random.default_rng(0).normal(size=(200, 3_600)))
    scores[:, 3_000:3_500] *= 10
    scores[:, -1] = 20
    assert np.mean([verdicts(each, 1e-4)[-1] for each in scores]) >= 0.95


@pytest.mark.parametrize("every", [100, 1_000])
def test_frequent_anomalies_do_not_raise_the_bar(scorer, every):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40_000, 3))
    spikes = np.arange(1_000, len(values), every)
    values[spikes, rng.integers(3, size=len(spikes))] = rng.uniform(12, 30, len(spikes))
    found = set(flagged(run(values, scorer=scorer)))
    assert len(found & set(spikes)) >= 0.95 * len(spikes)
    assert len(found - set(spikes)) <= 12


def test_a_common_far_mode_is_normal():
    rng = np.random.default_rng(0)
    scores = np.abs(rng.normal(size=50_000)) + 30 * (rng.random(50_000) < 0.08)
    assert verdicts(scores, 1e-4).sum() < 25
