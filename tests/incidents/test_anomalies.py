import numpy as np
import pytest

from tests.incidents.feeds import YEAR_2099, Feed, at, outline

ONE_INCIDENT = [("anomaly", "firing", "0"), ("anomaly", "resolved", "0")]
DAY = 86_400


def spikes(size, *rows):
    return 5.0 * np.isin(np.arange(size), rows)


def slow_incidents(keys, scores, open_after, close_after):
    """Each record's key, status, opening row, count, peak and explained row."""
    records, spells = [], {}
    for row, (key, score) in enumerate(zip(keys, scores, strict=True)):
        if score <= 1 and key not in spells:
            continue
        spells.setdefault(key, []).append(row)
        hits = [each for each in spells[key] if scores[each] > 1]
        quiet = sum(each > hits[-1] for each in spells[key])
        peak = max(hits, key=lambda each: scores[each])
        firing = len(hits) >= open_after
        if score > 1 and len(hits) == open_after:
            records.append((str(key), "firing", row, len(hits), scores[peak], row))
        elif quiet >= (close_after if firing else min(open_after, close_after)):
            del spells[key]
            if firing:
                opened = hits[open_after - 1]
                records.append((str(key), "resolved", opened, len(hits), scores[peak], peak))
    return records


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("opens", "closes"), [(1, 1), (1, 6), (3, 2), (3, 10)])
def test_spans_in_events_agree_with_a_slow_reference(opens, closes, timed):
    rng = np.random.default_rng(opens + closes)
    keys, scores = rng.integers(0, 8, 3000), rng.random(3000) * 1.3
    feed = Feed(open_after=f"{opens} events", close_after=f"{closes} events", silence=False)
    found = [
        (r["key"]["id"], r["status"], r["seq"], r["count"], r["peak"], r["features"][0]["value"])
        for rows in np.array_split(np.arange(3000), 70)
        for r in feed.send(rows if timed else None, keys[rows], scores[rows])
    ]
    assert len(found) > 20
    assert found == slow_incidents(keys, scores, opens, closes)


@pytest.mark.parametrize(
    ("interval", "quiet_events"), [(0.01, 30_000), (300, 30), (DAY / 2, 2), (None, 30)]
)
def test_the_default_quiet_spell_suits_the_pace_of_the_key(interval, quiet_events):
    feed, size = Feed(), 100 + quiet_events
    seconds = interval and np.arange(size + 1) * interval
    before = feed.send(interval and seconds[:-1], scores=spikes(size, 100))
    after = feed.send(interval and seconds[-1:], scores=[0])
    assert [outline(before), outline(after)] == [ONE_INCIDENT[:1], ONE_INCIDENT[1:]]


@pytest.mark.parametrize("odd_stamp", [500, YEAR_2099, -1.7e9])
def test_a_flapping_signal_stays_one_incident_whatever_one_stamp_says(odd_stamp):
    seconds = np.arange(2000.0)
    seconds[500] = odd_stamp
    fired, resolved = Feed().send(seconds, scores=spikes(2000, *range(110, 1000, 100)))
    assert fired["id"] == resolved["id"]
    assert (resolved["started"], resolved["ended"], resolved["count"]) == (at(110), at(910), 9)


def test_opening_after_a_time_takes_anomalies_that_go_on():
    scores = spikes(2000, 100, 250, *range(1000, 1200, 2))
    fired, resolved = Feed(open_after="2m").send(np.arange(2000), scores=scores)
    assert (fired["seq"], fired["started"], resolved["count"]) == (1120, at(1000), 100)


def test_anomalies_straight_after_a_gap_are_one_incident():
    seconds = np.r_[:100, 5 * DAY : 5 * DAY + 900]
    records = Feed(silence=False).send(seconds, scores=spikes(1000, *range(100, 130)))
    assert outline(records) == ONE_INCIDENT


@pytest.mark.parametrize(("close_after", "wait"), [("5m", 300), ("75 events", DAY)])
@pytest.mark.parametrize("lag", [0, 1e8])
def test_it_ends_when_its_key_stops_however_far_the_stamps_lag(close_after, wait, lag):
    feed = Feed(close_after=close_after, silence=False)
    feed.send(np.arange(100), scores=spikes(100, 99))
    assert feed.tick(lag + 99, lag + 98 + wait) == []
    assert outline(feed.tick(lag + 100 + wait)) == ONE_INCIDENT[1:]


def test_a_fresh_start_on_later_data_gives_new_ids():
    def first_id(seconds, value):
        return Feed().send(seconds, scores=[5], values=[value])[0]["id"]

    assert first_id([0], 1) == first_id([0], 1) != first_id([60], 1)
    assert first_id(None, 1) == first_id(None, 1) != first_id(None, 2)


def test_open_incidents_show_their_progress_until_their_key_is_dropped():
    feed = Feed()
    feed.send(keys=[3, 3, 3], scores=[2, 9, 4])
    (record,) = feed.stage.open_records()
    assert (record["count"], record["peak"], record["features"][0]["value"]) == (3, 9, 1)
    assert feed.stage.open_slots().tolist() == [3]
    feed.stage.drop(np.array([3]))
    assert feed.stage.open_records() == feed.send(keys=[3] * 99, scores=[0] * 99) == []
