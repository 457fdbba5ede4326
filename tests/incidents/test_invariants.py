import numpy as np
import pytest

from tests.incidents.feeds import YEAR_2099, Feed

SPANS = [{}, {"open_after": "2 events", "close_after": "40s"}, {"close_after": "9 events"}]


def troubled_feed(rng, keys=12):
    """Sensors that stop, freeze and misbehave, with an outage of all and some wrong stamps."""
    seconds, names = np.divmod(np.arange(3000 * keys), keys)
    stops = rng.integers(400, 2500, keys)[names]
    away = (stops < seconds) & (seconds < stops + rng.integers(0, 900, keys)[names])
    kept = ~away & (seconds // 200 != 7) & (seconds % (1 + names % 3) == 0)
    seconds, names = seconds[kept].astype(float), names[kept]
    values = rng.normal(size=(len(names), 2))
    values[seconds // 300 == names, 0] = 1
    seconds[rng.integers(0, len(names), 5)] = YEAR_2099
    values *= np.where(rng.random(values.shape) < 0.01, rng.lognormal(2, 1, values.shape), 1) ** (
        values != 1
    )
    return values, seconds, names, np.sign(values[:, 0]) * (rng.random(len(names)) < 0.02)


@pytest.mark.parametrize("seed", range(9))
def test_batch_cuts_and_restarts_into_other_slots_change_no_record(seed):
    rng = np.random.default_rng(seed)
    columns = troubled_feed(rng)
    stretches = np.array_split(np.arange(len(columns[0])), 3)

    def run(cuts):
        feed, records = Feed(12, 2, **SPANS[seed % 3]), []
        for stretch, wall in zip(stretches, [(0, 100), (5000, 5020), (9000, 3e5)], strict=True):
            for rows in np.split(stretch, np.sort(rng.integers(0, len(stretch), cuts))):
                records += feed.judge(*(column[rows] for column in columns))
                if cuts and rng.random() < 0.3:
                    feed.restart(rng)
            records += feed.stage.open_records() + feed.tick(*wall)
        return records

    whole = run(0)
    assert {each["kind"] for each in whole} == {"anomaly", "silence", "stuck"}
    assert run(100) == whole
    ended = [each["id"] for each in whole if each["status"] == "resolved"]
    assert len(ended) == len(set(ended))
