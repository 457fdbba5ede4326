import numpy as np
import pytest

from tests.incidents.feeds import YEAR_2099, Feed, at, outline

DAY = 86_400
FEED_OUTAGE = [("silence", "firing", None), ("silence", "resolved", None)]
LONE_OUTAGE = [("silence", "firing", "0"), ("silence", "resolved", "0")]


def test_a_key_that_stops_is_silent_until_it_returns():
    schedules = [np.r_[:600, 1800:2000], np.arange(2000)]
    fired, resolved = Feed().interleave(schedules)
    assert (fired["kind"], fired["key"], fired["seq"]) == ("silence", {"id": "0"}, None)
    assert (resolved["started"], resolved["ended"]) == (at(599), at(1800))
    assert Feed(silence=False).interleave(schedules) == []


def test_the_incident_of_a_retired_key_ends_after_a_day():
    _, resolved = Feed().interleave([np.arange(0, 6000, 60), np.arange(0, 2 * DAY, 60)])
    assert at(5940 + DAY) <= resolved["ended"] <= at(5940 + DAY + 900)


@pytest.mark.parametrize("keys", [1, 3, 50])
@pytest.mark.parametrize("gap", [600, 3 * DAY])
def test_a_gap_in_a_file_is_one_incident_for_the_feed(keys, gap):
    records = Feed(keys).interleave([np.r_[:600, 600 + gap : 1200 + gap]] * keys)
    assert outline(records) == (FEED_OUTAGE if keys > 1 else LONE_OUTAGE)
    assert (records[1]["started"], records[1]["ended"]) == (at(599), at(600 + gap))


def test_the_last_key_left_is_named_when_the_feed_stops_and_stays_silent_past_a_day():
    feed = Feed()
    feed.interleave([np.arange(0, 2 * DAY, 60), np.arange(0, 3_600, 60)])
    assert outline(feed.tick(0, 3_600, 3 * DAY)) == LONE_OUTAGE[:1]
    assert outline(feed.send([5 * DAY])) == LONE_OUTAGE[1:]


@pytest.mark.parametrize("lag", [0, 1e8])
def test_a_live_outage_is_one_incident_and_then_only_the_key_left_behind_is_blamed(lag):
    feed = Feed(50)
    records = feed.interleave([np.arange(600)] * 50) + feed.tick(*lag + np.arange(600, 1200))
    records += feed.interleave([np.arange(1200, 1500)] * 49)
    assert outline(records) == [*FEED_OUTAGE, ("silence", "firing", "49")]


def test_uploads_in_batches_are_silent_only_when_one_fails_to_come():
    feed, records = Feed(), []
    for end in range(600, 12_000, 600):
        records.append(feed.send(np.arange(end - 600, end)) + feed.tick(*range(end, end + 600, 5)))
    assert not any(records[2:])
    assert outline(feed.tick(15_000)) == LONE_OUTAGE[:1]


@pytest.mark.parametrize("keys", [1, 40])
def test_random_arrivals_and_bursts_are_never_silent(keys):
    rng = np.random.default_rng(keys)
    for mean in (1, 60, 3600):
        poisson = [rng.exponential(mean, 3000).cumsum() for _ in range(keys)]
        assert Feed(keys).interleave(poisson) == []
    starts = [(60 + rng.exponential(900, 50)).cumsum() for _ in range(keys)]
    bursts = [np.add.outer(each, np.arange(100) / 10).ravel() for each in starts]
    assert Feed(keys).interleave(bursts) == []


@pytest.mark.parametrize("alone", [False, True])
def test_office_hours_are_learned_from_the_first_night(alone):
    minutes = np.arange(0, 28 * DAY, 60)
    office = minutes[(minutes % DAY < 8 * 3600) & (minutes // DAY % 7 < 5)]
    records = Feed().interleave([office] if alone else [office, minutes])
    assert {each["started"] for each in records} <= {at(8 * 3600 - 60)}


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("hours", [0.5, 2, 4])
def test_a_daily_pause_is_learned_on_its_second_day_and_excuses_no_other(alone, hours):
    minutes = np.arange(0, 14 * DAY, 60)
    clock = minutes + 3_600 * (minutes > 7.5 * DAY)  # Summer time begins.
    resting = (clock - 2 * 3_600) % DAY < hours * 3_600
    failed = (minutes >= 12.9 * DAY) & (minutes < 12.9 * DAY + 1_800)
    shop = minutes[~resting & ~failed]
    records = Feed().interleave([shop] if alone else [shop, minutes])
    starts = [each["started"] for each in records if each["status"] == "firing"]
    assert starts == [at(7_140), at(DAY + 7_140), at(minutes[failed][0] - 60)]


@pytest.mark.parametrize("row", [0, 1, 500])
@pytest.mark.parametrize("odd_stamp", [YEAR_2099, -1.7e9])
def test_one_wrong_stamp_neither_raises_a_silence_nor_hides_one(row, odd_stamp):
    feed, seconds = Feed(), np.arange(2000.0)
    seconds[row] = odd_stamp
    assert feed.send(seconds, np.arange(2000) % 2) == []
    assert outline(feed.tick(2000, 2100)) == FEED_OUTAGE[:1]


def test_a_fast_key_beside_a_slow_one_is_blamed_once_the_slow_one_has_reported():
    feed = Feed()
    records = feed.interleave([np.arange(3000), np.array([0])]) + feed.tick(*range(3000, 3600, 5))
    for hour in range(3600, 5 * 3600, 3600):
        records += feed.send([hour], [1]) + feed.tick(*range(hour, hour + 3600, 5))
    assert outline(records) == [*FEED_OUTAGE, ("silence", "firing", "0")]
