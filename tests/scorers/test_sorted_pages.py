import numpy as np
import pytest

from stream_outlier.scorers.parts.sorted_pages import (
    NO_VALUE,
    nearest_value,
    new_pages,
    turn_page,
    whole_pages,
)


@pytest.mark.parametrize("asked", [50, 64, 1_001, 9_000])
@pytest.mark.parametrize("digits", [0, 9])
def test_the_nearest_level_is_that_of_a_plain_search(asked, digits):
    rng = np.random.default_rng(asked)
    window, length = whole_pages(asked)
    pages, ring = new_pages(window, length), np.zeros(window)
    values = (rng.normal(size=3 * window).cumsum() + 5).round(digits)
    values[rng.random(len(values)) < 0.1] = NO_VALUE
    for count, value in enumerate(values, 1):
        ring[(count - 1) % window] = value
        if count % length == 0:
            turn_page(ring, count, pages)
        if count % (window // 50) == 0:
            kept = values[max(count - count % length + length - window, 0) : count]
            assert len(kept) >= min(count, 7 * asked // 8)
            probe = rng.normal(5, 30)
            gap = abs(nearest_value(ring, count, pages, probe) - probe)
            assert gap == pytest.approx(abs(kept - probe).min())
