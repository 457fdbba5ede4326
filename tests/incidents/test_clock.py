import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_outlier.kernels.watermark import NEVER, Watermark

NO_KEYS = np.empty(0, np.int64)


def slow_feed_times(stamps):
    times = [min(stamps[: row + 1]) for row in range(min(len(stamps), 8))]
    for row in range(8, len(stamps)):
        times.append(max(times[-1], sorted(stamps[max(row - 14, 0) : row + 1])[-8]))
    return times


@given(st.lists(st.integers(-30, 30), min_size=1, max_size=120), st.integers(0, 40), st.data())
def test_it_is_the_running_maximum_of_medians_across_cuts_and_restarts(jitter, slope, data):
    stamps = np.arange(len(jitter)) * slope + jitter
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stamps)), max_size=6)))
    saved, times = Watermark().save_state(NO_KEYS), []
    for part in np.split(stamps, cuts):
        clock = Watermark()
        clock.restore_state(NO_KEYS, saved)
        times += clock.stamp(part).tolist()
        saved = clock.save_state(NO_KEYS)
    assert times == slow_feed_times(stamps.tolist())


def test_a_wrong_first_stamp_is_not_kept():
    clock = Watermark()
    clock.stamp(np.array([10**15]))
    clock.advance(0)
    clock.stamp(np.arange(20))
    clock.advance(1)
    assert clock.now == 12


def test_it_keeps_the_pace_of_the_wall_clock_without_jumping_to_it():
    clock = Watermark()
    clock.advance(10**9)
    assert clock.now == NEVER
    clock.stamp(np.full(15, 500))
    for wall, expected in [(0, 500), (40, 540), (10, 540), (20, 550)]:
        clock.advance(10**9 + wall)
        assert clock.now == expected
