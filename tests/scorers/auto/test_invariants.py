"""Batch cuts and restarts change nothing, also once there are patterns and long faults."""

import pytest
from numpy.testing import assert_array_equal

from stream_outlier.testing import check_scorer
from tests.scorers.auto.series import HOUR, MINUTE, eventful, in_pieces, stamps, watch, watcher


@pytest.mark.parametrize("option", ["spiky", "small_shifts"])
def test_each_setting_keeps_the_invariants(option):
    check_scorer({"type": "auto", option: True})


@pytest.mark.parametrize("restart", [False, True], ids=["cuts", "restarts"])
@pytest.mark.parametrize("preset", [None, "sensors"])
@pytest.mark.parametrize(("step", "width"), [(HOUR, 1), (HOUR, 3), (5 * MINUTE, 3)])
def test_four_weeks_in_pieces_give_what_they_give_whole(step, width, preset, restart):
    times = stamps(28, step)
    values = eventful(times, width)
    whole = watch(values, times, preset=preset)
    pieces = in_pieces(watcher(width, preset=preset), values, times, restart=restart)
    assert len(whole.incidents) > 4
    assert_array_equal(pieces.scores, whole.scores)
    assert pieces.anomalies == whole.anomalies
    assert pieces.incidents == whole.incidents
