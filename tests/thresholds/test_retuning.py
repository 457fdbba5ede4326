import numpy as np
import pytest

from stream_outlier.batch import SECOND, Batch
from stream_outlier.thresholds.base import ThresholdOptions

SLOT, SIZE = np.zeros(1, np.int64), 30_000
SCORES = abs(np.random.default_rng(0).normal(size=SIZE))


def build(**options):
    threshold = ThresholdOptions.model_validate(options).build([])
    threshold.reserve(1)
    return threshold


def cutoffs(threshold, rows):
    batch = Batch(SCORES[rows, None], 0 * rows, times=rows * 60 * SECOND)
    return threshold.cutoffs(batch, SCORES[rows], np.zeros(len(rows)), True)


@pytest.mark.parametrize(
    ("kind", "option", "before", "after"),
    [("rate", "rate", 1e-6, 1e-3), ("budget", "incidents", "1/100w", "1/day")],
)
def test_a_new_rate_applies_at_once_to_the_stored_scores(kind, option, before, after):
    first, second, always = (build(type=kind, **{option: each}) for each in (before, after, after))
    early, late = np.split(np.arange(SIZE), [SIZE - 200])
    cutoffs(first, early), cutoffs(always, early)
    second.restore_state(SLOT, first.save_state(SLOT))
    wanted = cutoffs(always, late)[-1]
    assert cutoffs(first, late)[-1] > 1.25 * wanted
    assert cutoffs(second, late)[-1] == pytest.approx(wanted, rel=0.15)
