import numpy as np
import pytest

from tests.incidents.feeds import YEAR_2099, Feed, at, outline

DAY = 86_400
FEED_OUTAGE = [("silence", "firing", None), ("silence", "resolved", None)]
LONE_OUTAGE = [("silence", "firing", "0"), ("silence", "resolved", "0")]


def until_one_stops(schedules):
    end = min(each[-1] for each in schedules)
    return [each[each <= end] for each in schedules]


def thinned(rng, mean, days, share):
    """Random arrivals, of which a share that depends on the time is kept."""
    seconds = rng.exponential(mean, int(days * DAY / mean * 1.2) + 20).cumsum()
    return seconds[(seconds < days * DAY) & (rng.random(len(seconds)) < share(seconds))]


def poisson_feed(rng):
    return rng.exponential(1, 3_000).cumsum()


def bursty_feed(rng):
    return rng.exponential(np.where(rng.random(30_000) < 0.05, 10, 0.1)).cumsum()


def day_and_night_feed(rng):
    return thinned(rng, 2, 3.3, lambda t: 0.55 + 0.45 * np.sin(2 * np.pi * t / DAY))


def on_change_sensor(rng):
    pace = 900 * (1.1 + np.sin(np.arange(500) / 8))
    return np.minimum(60 * np.ceil(rng.exponential(pace / 30)), 3_300).cumsum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("arrivals", "within"),
    [
        (poisson_feed, 90),
        (bursty_feed, 900),
        (day_and_night_feed, 400),
        (on_change_sensor, 10_800),
    ],
)
@pytest.mark.parametrize("alone", [False, True])
def test_irregular_arrivals_that_stop_are_reported_soon(arrivals, within, alone, seed):
    seconds = arrivals(np.random.default_rng(seed))
    feed, end = Feed(), seconds[-1]
    if alone:
        records = feed.send(seconds) + feed.tick(end, end + 3 * within)
    else:
        records = feed.interleave([seconds, np.arange(0, end + within, within / 100)])
    records = [each for each in records if each["started"] > at(end / 5)]
    assert outline(records) == LONE_OUTAGE[:1]
    assert records[0]["started"] == at(end)


def test_a_busy_feed_of_sparse_keys_that_stops_is_one_incident():
    rng, feed = np.random.default_rng(0), Feed(1_000)
    seconds = poisson_feed(rng)
    assert feed.send(seconds, rng.integers(0, 1_000, len(seconds))) == []
    assert outline(feed.tick(0, 90, 3 * DAY)) == FEED_OUTAGE[:1]
    assert outline(feed.send([4 * DAY])) == FEED_OUTAGE[1:]


def card(rng):
    return thinned(rng, rng.lognormal(10, 1), 30, lambda t: 1)


def shopper(rng):
    return rng.lognormal(7, 2, 300).cumsum()


def office(rng):
    return thinned(
        rng, rng.uniform(200, 2_000), 16, lambda t: (t % DAY < 32_400) & (t // DAY % 7 < 5)
    )


def quiet_nights(rng):
    return thinned(rng, rng.uniform(300, 900), 10, lambda t: np.where(t % DAY < 57_600, 1, 0.1))


@pytest.mark.parametrize("arrivals", [card, shopper, office, quiet_nights, on_change_sensor])
def test_a_healthy_fleet_of_irregular_keys_stays_quiet(arrivals):
    rng = np.random.default_rng(0)
    fleet = [arrivals(rng) for _ in range(1_000)]
    records = Feed(1_000).interleave(
        until_one_stops(fleet) if arrivals is on_change_sensor else fleet
    )
    assert sum(each["status"] == "firing" for each in records) <= 3


def test_repeated_messages_confuse_no_rule():
    rng = np.random.default_rng(0)
    copies = rng.integers(1, 5, 400)
    seconds = np.concatenate(
        [60 * row + np.sort(2 * rng.random(n)) for row, n in enumerate(copies)]
    )
    readings = rng.uniform(-1, 1, 400)
    readings[200] = 10
    values = np.repeat(readings, copies)
    for options in {}, {"close_after": "30 events"}:
        feed, early = Feed(**options), seconds < 229 * 60
        assert outline(feed.judge(values[early], seconds[early])) == [("anomaly", "firing", "0")]
        assert outline(feed.judge(values[~early], seconds[~early])) == [
            ("anomaly", "resolved", "0")
        ]
        assert outline(feed.tick(0, 500)) == []
        assert outline(feed.tick(700)) == LONE_OUTAGE[:1]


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
def test_random_arrivals_and_bursts_that_go_on_are_never_silent(keys):
    rng = np.random.default_rng(keys)
    for mean in (1, 60, 3600):
        poisson = [rng.exponential(mean, 3000).cumsum() for _ in range(keys)]
        assert Feed(keys).interleave(until_one_stops(poisson)) == []
    starts = [(60 + rng.exponential(900, 50)).cumsum() for _ in range(keys)]
    bursts = [np.add.outer(each, np.arange(100) / 10).ravel() for each in starts]
    assert Feed(keys).interleave(until_one_stops(bursts)) == []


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
