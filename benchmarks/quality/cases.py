"""Detection cases: made-up streams on which any operator would agree what deserves an alert.

Each takes a seeded `random.Random`. Times are seconds from START.
"""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

START = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
"""A Monday's midnight."""
MINUTE, HOUR, DAY = 60, 3_600, 86_400
SCAN = None
"""In place of a config: whatever `scan` infers."""
CASES = {}


class Case(NamedTuple):
    """Under every try, an incident must start within each fault, and few may start elsewhere."""

    lines: Sequence[str]
    tries: dict[str, dict | None]
    faults: Sequence[tuple[int, int]] = ()
    judged_from: int = 0
    """No incident before this time is a false alarm."""
    allowed: int = 0
    """How many false alarms there may be."""
    ignored: Sequence[tuple[int, int]] = ()
    """Spans in which an incident is neither wanted nor false."""
    suffix: str = ".csv"


def case(generate):
    CASES[generate.__name__] = generate
    return generate


def config(*features, time="time", **sections):
    return {"time": time, "features": list(features), **sections}


def stamp(t, pattern="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(START + t, UTC).strftime(pattern)


def date(day):
    return stamp(day * DAY, "%Y-%m-%d")


def span(start, length):
    return start, start + length


def during(t, *spans):
    return any(start <= t < end for start, end in spans)


def poisson(rng, mean):
    if mean > 50:
        return max(0, round(rng.gauss(mean, math.sqrt(mean))))
    count, total = 0, rng.expovariate(1)
    while total < mean:
        count, total = count + 1, total + rng.expovariate(1)
    return count


@case
def blip_hides_outage(rng):
    """One odd sample at 03:00, six normal hours, and then orders fall to a tenth for an hour."""
    lines, blip, fault = ["time,orders"], 10 * DAY + 3 * HOUR, span(10 * DAY + 9 * HOUR, HOUR)
    for t in range(0, 12 * DAY, 5 * MINUTE):
        orders = 520 if t == blip else poisson(rng, 40 if during(t, fault) else 400)
        lines.append(f"{stamp(t)},{orders}")
    tries = {"scan": SCAN, "metrics": config("orders", preset="metrics")}
    return Case(lines, tries, [fault], judged_from=3 * DAY, allowed=1, ignored=[(blip, blip)])


@case
def day_shift(rng):
    """A machine runs from 08:00 to 17:00. On day 18 it draws its current, and nothing flows."""
    lines, fault = ["time,amps,flow,temp,volts"], span(18 * DAY + 11 * HOUR, 2 * HOUR)
    for t in range(0, 21 * DAY, 10 * MINUTE):
        on = 8 * HOUR <= t % DAY < 17 * HOUR
        flow = abs(rng.gauss(0, 0.1)) + 50 * (on and not during(t, fault))
        amps = abs(rng.gauss(0, 0.05)) + 20 * on
        temp, volts = rng.gauss(40, 1), rng.gauss(400, 2)
        lines.append(f"{stamp(t)},{amps:.2f},{flow:.2f},{temp:.1f},{volts:.1f}")
    tries = {"scan": SCAN, "default": config("amps", "flow", "temp", "volts")}
    return Case(lines, tries, [fault], judged_from=3 * DAY, allowed=1)


@case
def dst_offset_log(rng):
    """An office's access log, whose offset goes from +0100 to +0200. Habits follow the clock."""
    lines, start, summer_time = [], 55 * DAY, 83 * DAY + HOUR
    for t in range(start, start + 42 * DAY, MINUTE):
        offset = 2 if t >= summer_time else 1
        local = t + offset * HOUR
        busy = local // DAY % 7 < 5 and 8 <= local % DAY / HOUR < 17
        minute = stamp(local, "%d/%b/%Y:%H:%M")
        for second in sorted(rng.randrange(60) for _ in range(poisson(rng, 12 if busy else 1.5))):
            when, size = f"{minute}:{second:02} +0{offset}00", rng.randint(500, 900)
            lines.append(f'192.0.2.9 - - [{when}] "GET / HTTP/1.1" 200 {size} "-" "c"')
    return Case(lines, {"scan": SCAN}, judged_from=start + 21 * DAY, allowed=1, suffix=".log")


@case
def duplicate_messages(rng):
    """A meter publishes each reading one to four times. The load triples for an hour."""
    lines, energy, fault = [], 800.0, span(5 * DAY, HOUR)
    for t in range(0, 6 * DAY, MINUTE):
        power = rng.gauss(750, 40) * (3 if during(t, fault) else 1)
        energy += power / 60_000
        voltage = round(rng.gauss(233, 1), 1)
        reading = {"energy": round(energy, 2), "power": round(power), "voltage": voltage}
        for copy in range(rng.randint(1, 4)):
            lines.append(json.dumps({"last_seen": stamp(t + copy // 2), **reading}))
    tries = {"scan": SCAN, "default": config("power", "voltage", time="last_seen")}
    return Case(lines, tries, [fault], judged_from=2 * DAY, allowed=2, suffix=".jsonl")


@case
def fridge_plug(rng):
    """A smart plug on a fridge that cycles, and then is dead for 12 hours."""
    lines, fault = ["time,power,current,voltage,power_factor"], span(10 * DAY, 12 * HOUR)
    on, minutes_left = False, 20
    for t in range(0, 12 * DAY, MINUTE):
        minutes_left -= 1
        if minutes_left <= 0:
            on = not on
            minutes_left = round(rng.gauss(15, 2) if on else rng.gauss(30, 4))
        running = on and not during(t, fault)
        power = abs(rng.gauss(95, 3) * running)
        volts, factor = rng.gauss(231, 1.2), rng.gauss(0.8, 0.01)
        current = power / volts / factor
        lines.append(f"{stamp(t)},{power:.1f},{current:.3f},{volts:.1f},{factor * running:.2f}")
    return Case(lines, {"scan": SCAN}, [fault], judged_from=3 * DAY, allowed=2)


@case
def frozen_day(rng):
    """Four noisy hourly channels all repeat their last value for a day."""
    lines = ["time,a,b,c,d"]
    for hour in range(600):
        if not 400 <= hour < 424:
            values = ",".join(f"{rng.gauss(5, 1):.3f}" for _ in range(4))
        lines.append(f"{stamp(hour * HOUR)},{values}")
    return Case(lines, {"scan": SCAN}, [(399 * HOUR, 412 * HOUR)], allowed=1)


@case
def half_peak(rng):
    """One day's peak reaches only half its usual height."""
    lines = ["time,sales"]
    for t in range(0, 21 * DAY, 5 * MINUTE):
        peak = 450 if t // DAY == 17 else 900
        level = 100 + peak * math.exp(-(((t % DAY / HOUR - 13) / 4) ** 2))
        lines.append(f"{stamp(t)},{round(level * rng.gauss(1, 0.05))}")
    fault = (17 * DAY + 6 * HOUR, 18 * DAY)
    return Case(lines, {"scan": SCAN}, [fault], judged_from=7 * DAY, allowed=1)


@case
def healthy_series(rng):
    """Thirty days of a skewed latency and of a wandering temperature. Nothing is wrong."""
    lines, drift = ["time,latency,temperature"], 0.0
    for t in range(0, 30 * DAY, MINUTE):
        drift = 0.999 * drift + rng.gauss(0, 0.05)
        lines.append(f"{stamp(t)},{rng.lognormvariate(4, 0.5):.1f},{20 + drift:.2f}")
    return Case(lines, {"scan": SCAN, "default": config("latency", "temperature")}, allowed=3)


@case
def high_only_zero(rng):
    """Only high counts matter. A day of near silence, and the return from it, are no incidents."""
    lines, lull, fault = ["time,errors"], span(7 * DAY, DAY), span(13 * DAY, 30 * MINUTE)
    for t in range(0, 14 * DAY, MINUTE):
        mean = 0.3 if during(t, lull) else 400 if during(t, fault) else 100
        lines.append(f"{stamp(t)},{poisson(rng, mean)}")
    errors = {"field": "errors", "direction": "high"}
    tries = {"default": config(errors)}
    tries |= {preset: config(errors, preset=preset) for preset in ("metrics", "sensors")}
    settled = (8 * DAY + 6 * HOUR, 14 * DAY)
    return Case(lines, tries, [fault], judged_from=7 * DAY, ignored=[settled])


@case
def holiday_drowns(rng):
    """Daily sales with a weekly pattern and two holiday peaks. Later a Wednesday is at 45%."""
    lines, week = ["date,orders"], [1000, 1050, 1020, 980, 900, 550, 500]
    for day in range(400):
        level = week[day % 7] * (6 if day in (325, 326, 350, 351) else 0.45 if day == 380 else 1)
        lines.append(f"{date(day)},{round(level * rng.gauss(1, 0.04))}")
    seasonal = config({"field": "orders", "transforms": ["seasonal"]}, time="date")
    tries = {"scan": SCAN, "seasonal": seasonal}
    fault, holidays = span(380 * DAY, 0), [span(325 * DAY, DAY), span(350 * DAY, DAY)]
    return Case(lines, tries, [fault], judged_from=100 * DAY, allowed=1, ignored=holidays)


@case
def level_shift_daily(rng):
    """A nightly benchmark gets 35% faster for good, and 60 days later 25% slower: two alerts."""
    lines = ["date,seconds"]
    for day in range(240):
        level = 100 if day < 120 else 65 if day < 180 else 81
        lines.append(f"{date(day)},{level * rng.gauss(1, 0.015):.2f}")
    default = config("seconds", time="date")
    tries = {"scan": SCAN, "default": default, "metrics": default | {"preset": "metrics"}}
    return Case(lines, tries, [span(120 * DAY, 3 * DAY), span(180 * DAY, 10 * DAY)], allowed=1)


@case
def meter_zero_blip(rng):
    """An energy total reads 0 once, four times over, which is no load. A threefold load is."""
    lines, total, fault = ["time,energy_kwh"], 40_000.0, span(11 * DAY, 2 * HOUR)
    blips = [day * DAY + 7 * HOUR for day in (3, 5, 7, 9)]
    for t in range(0, 12 * DAY, MINUTE):
        total += rng.gauss(0.02, 0.002) * (3 if during(t, fault) else 1)
        lines.append(f"{stamp(t)},{0 if t in blips else total:.3f}")
    rate = config({"field": "energy_kwh", "transforms": ["rate"]}, preset="metrics")
    tries, ignored = {"scan": SCAN, "rate": rate}, [(t, t) for t in blips]
    return Case(lines, tries, [fault], judged_from=2 * DAY, allowed=1, ignored=ignored)


@case
def missed_daily_job(rng):
    """Hourly counts are zero but for a job at 02:00, which one night does not run."""
    lines, fault = ["time,rows_loaded"], span(36 * DAY, DAY)
    for t in range(0, 42 * DAY, HOUR):
        runs = t % DAY == 2 * HOUR and not during(t, fault)
        lines.append(f"{stamp(t)},{round(rng.gauss(5000, 200)) if runs else 0}")
    tries = {"scan": SCAN, "seasonal": config({"field": "rows_loaded", "transforms": ["seasonal"]})}
    return Case(lines, tries, [fault], judged_from=14 * DAY, allowed=1)


@case
def morning_cron(rng):
    """A cron job loads the host at 06:00 each day. After three days it is normal."""
    lines = ["time,cpu"]
    for t in range(0, 14 * DAY, MINUTE):
        busy = during(t % DAY, span(6 * HOUR, 10 * MINUTE))
        lines.append(f"{stamp(t)},{rng.gauss(80, 4) if busy else rng.gauss(12, 1.5):.1f}")
    tries = {"scan": SCAN, "metrics": config("cpu", preset="metrics")}
    return Case(lines, tries, judged_from=3 * DAY, allowed=1)


@case
def no_morning_rise(rng):
    """Traffic with a daily cycle stays at its night level for a whole day."""
    lines, fault = ["time,requests"], span(17 * DAY, DAY)
    for t in range(0, 21 * DAY, 5 * MINUTE):
        hour = t % DAY / HOUR
        risen = 7 < hour < 22 and not during(t, fault)
        level = 100 + (900 * math.sin(math.pi * (hour - 7) / 15) ** 2 if risen else 0)
        lines.append(f"{stamp(t)},{round(level * rng.gauss(1, 0.05))}")
    return Case(lines, {"scan": SCAN}, [fault], judged_from=3 * DAY, allowed=1)


@case
def on_change_dead(rng):
    """Six sensors report on a change of 0.2 degrees, or after 55 minutes. One dies on day 15."""
    rows = []
    for room in ["attic", "bath", "bed", "hall", "kitchen", "office"]:
        drift, sent, sent_at, level = 0.0, 0.0, -HOUR, rng.uniform(18, 22)
        for t in range(rng.randrange(60), (15 if room == "bath" else 20) * DAY, MINUTE):
            drift = 0.99 * drift + rng.gauss(0, 0.04)
            value = level + drift + 1.5 * math.sin(2 * math.pi * t / DAY)
            if abs(value - sent) >= 0.2 or t - sent_at >= 55 * MINUTE:
                rows.append((t, room, value))
                sent, sent_at = value, t
    lines = ["time,device,temperature"]
    lines += (f"{stamp(t)},{room},{value:.2f}" for t, room, value in sorted(rows))
    tries = {"scan": SCAN, "default": config("temperature", key="device")}
    return Case(lines, tries, [span(15 * DAY - HOUR, HOUR)], judged_from=7 * DAY, allowed=6)


@case
def repeat_outage(rng):
    """Orders fall by 90% for 30 minutes, three times, five days apart."""
    lines, onsets = ["time,orders"], [(10, 9), (15, 14), (20, 19)]
    faults = [span(day * DAY + hour * HOUR, 30 * MINUTE) for day, hour in onsets]
    for t in range(0, 24 * DAY, 5 * MINUTE):
        lines.append(f"{stamp(t)},{poisson(rng, 40 if during(t, *faults) else 400)}")
    tries = {"scan": SCAN, "metrics": config("orders", preset="metrics")}
    return Case(lines, tries, faults, judged_from=3 * DAY, allowed=1)


@case
def slow_leak(rng):
    """Memory is steady for ten days, and then grows by a third of its noise each hour."""
    lines = ["time,memory_mb"]
    for t in range(0, 14 * DAY, 5 * MINUTE):
        lines.append(f"{stamp(t)},{rng.gauss(800, 6) + max(0, t - 10 * DAY) / HOUR * 2:.0f}")
    tries = {"scan": SCAN, "default": config("memory_mb")}
    return Case(lines, tries, [span(10 * DAY, DAY)], judged_from=3 * DAY, allowed=2)


@case
def small_rise_then_outage(rng):
    """Errors sit at 3% for half an hour, and then half of all requests fail; later, again."""
    phases = [(130, 0.001), (30, 0.03), (20, 0.5), (240, 0.001), (20, 0.5), (30, 0.001)]
    shares = [share for minutes, share in phases for _ in range(minutes)]
    lines = ["time,error_share"]
    for minute, share in enumerate(shares):
        lines.append(f"{stamp(minute * MINUTE)},{poisson(rng, 1000 * share) / 1000}")
    default = config({"field": "error_share", "direction": "high", "min_deviation": 0.05})
    tries = {"default": default, "sensors": default | {"preset": "sensors"}}
    return Case(lines, tries, [span(160 * MINUTE, 5 * MINUTE), span(420 * MINUTE, 5 * MINUTE)])


@case
def success_near_100(rng):
    """One failure at night costs a success rate 5 points. By day, it falls to 90% for an hour."""
    lines, fault = ["time,success_pct"], span(17 * DAY + 12 * HOUR, HOUR)
    for t in range(0, 21 * DAY, 5 * MINUTE):
        requests = max(1, poisson(rng, 20 + 2000 * max(0, -math.cos(2 * math.pi * t / DAY))))
        failed = poisson(rng, requests * (0.1 if during(t, fault) else 0.002))
        lines.append(f"{stamp(t)},{100 * (1 - failed / requests):.2f}")
    tries = {"scan": SCAN, "seasonal": config({"field": "success_pct", "transforms": ["seasonal"]})}
    return Case(lines, tries, [fault], judged_from=7 * DAY, allowed=2)


@case
def traffic_then_errors(rng):
    """Traffic rises by 60% and stays. Two hours later half of all requests fail: a second fault."""
    lines, rise, outage = ["time,requests,error_share"], DAY, DAY + 2 * HOUR
    for t in range(0, DAY + 4 * HOUR, MINUTE):
        requests = poisson(rng, 1600 if t >= rise else 1000)
        errors = poisson(rng, requests * (0.5 if during(t, span(outage, 30 * MINUTE)) else 0.001))
        lines.append(f"{stamp(t)},{requests},{errors / requests:.4f}")
    error_share = {"field": "error_share", "direction": "high", "min_deviation": 0.05}
    default = config("requests", error_share)
    tries = {"default": default, "sensors": default | {"preset": "sensors"}}
    return Case(lines, tries, [span(rise, 10 * MINUTE), span(outage, 5 * MINUTE)], allowed=1)


@case
def wind_north(rng):
    """A steady wind from 335 degrees now and then veers past north. Nothing is wrong."""
    lines, veer = ["time,wind_direction"], 0.0
    for t in range(0, 14 * DAY, MINUTE):
        veer = 0.9 * veer + rng.gauss(0, 3.6)
        lines.append(f"{stamp(t)},{round(335 + veer) % 360}")
    tries = {"scan": SCAN, "wraps": config({"field": "wind_direction", "wraps": 360})}
    return Case(lines, tries, judged_from=3 * DAY, allowed=3)


@case
def irregular_machine(rng):
    """A machine runs for some hours at a time, on no timetable. Nothing is wrong."""
    lines, on, left = ["time,amps"], False, 300
    for t in range(0, 10 * DAY, MINUTE):
        if (left := left - 1) <= 0:
            on, left = not on, rng.gammavariate(4, 75 if on else 45)
        lines.append(f"{stamp(t)},{rng.gauss(50, 1) if on else abs(rng.gauss(0, 0.05)):.2f}")
    return Case(lines, {"default": config("amps")}, judged_from=3 * DAY, allowed=1)


@case
def quicker_rhythm(rng):
    """A valve that cycles in 50 minutes starts to hunt in 25, over the same range."""
    lines, phase, fault = ["time,position"], 0.0, span(6 * DAY, 6 * HOUR)
    for t in range(0, 7 * DAY, MINUTE):
        phase += math.tau / (25 if t >= fault[0] else 50)
        lines.append(f"{stamp(t)},{50 + 20 * math.sin(phase) + rng.gauss(0, 0.5):.1f}")
    return Case(lines, {"default": config("position")}, [fault], judged_from=DAY, allowed=1)


@case
def missed_short_job(rng):
    """A cron job loads the host for ten minutes at 06:00. One day it does not run."""
    lines, fault = ["time,cpu"], span(9 * DAY + 6 * HOUR, 2 * HOUR)
    for t in range(0, 11 * DAY, MINUTE):
        busy = during(t % DAY, span(6 * HOUR, 10 * MINUTE)) and not during(t, fault)
        lines.append(f"{stamp(t)},{rng.gauss(80, 4) if busy else rng.gauss(12, 1.5):.1f}")
    return Case(lines, {"default": config("cpu")}, [fault], judged_from=3 * DAY, allowed=1)


@case
def bursts_after_trickle(rng):
    """An idle disk writes a few bytes now and then. From day 2 it writes in large bursts."""
    lines = ["time,bytes"]
    for t in range(0, 12 * DAY, 5 * MINUTE):
        size = rng.lognormvariate(5 if t < 2 * DAY else 18, 0.3) * (rng.random() < 0.02)
        lines.append(f"{stamp(t)},{size:.0f}")
    return Case(lines, {"default": config("bytes")}, judged_from=5 * DAY, allowed=2)
