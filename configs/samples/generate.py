"""Writes the made-up samples beside this file. Each has one fault, which its config describes."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

START = datetime(2026, 4, 13, 6, tzinfo=UTC)


def stamp(seconds: float, pattern: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return (START + timedelta(seconds=seconds)).strftime(pattern)


def sensors(random: np.random.Generator) -> list[str]:
    lines, loads = ["time,pump,flow,pressure,current,vibration"], np.zeros(2)
    for step in range(1_200):
        loads = 0.9 * loads + random.normal(0, 0.4, 2)
        for pump, load in enumerate(loads, 1):
            clogged = pump == 2 and 900 <= step < 990
            levels = np.array([120, 5.2, 14, 2.1]) * (1 + 0.02 * load + random.normal(0, 0.008, 4))
            cells = ",".join(f"{each:.2f}" for each in levels * (1 + clogged * CLOG))
            lines.append(f"{stamp(10 * step)},pump-{pump},{cells}")
    return lines


def transactions(random: np.random.Generator) -> list[str]:
    lines, now = ["id,time,card,country,amount,items,is_fraud"], 0.0
    for number in range(2_500):
        now += random.exponential(40)
        card = random.integers(40)
        country, items = ("DE", "FR", "NL")[card % 3], 1 + random.poisson(2)
        amount = items * random.lognormal(2.5, 0.4)
        if fraud := number in (2_100, 2_101, 2_103):
            card, country, amount, items = 7, "BR", random.uniform(2_000, 3_000), 1
        lines.append(f"{number},{stamp(now)},c{card},{country},{amount:.2f},{items},{fraud:d}")
    return lines


def nginx(random: np.random.Generator) -> list[str]:
    lines = []
    for second in np.sort(random.uniform(0, 300, 1_500)):
        failed = 240 <= second < 255 and random.random() < 0.8
        outcome = "502 157" if failed else f"200 {random.integers(400, 900)}"
        lines.append(
            f"192.0.2.{random.integers(1, 99)} - - [{stamp(second, '%d/%b/%Y:%H:%M:%S %z')}] "
            f'"GET /api HTTP/1.1" {outcome} "-" "app" {random.lognormal(-3, 0.3):.3f}'
        )
    return lines


def app_log(random: np.random.Generator) -> list[str]:
    lines = []
    for second in np.sort(random.uniform(0, 3_600, 2_000)):
        event = {"level": "info", "msg": "job done"}
        if 3_000 <= second < 3_180 and random.random() < 0.8:
            event = {"level": "error", "msg": "database timeout"}
        elif random.random() < 0.03:
            event = {"level": "warn", "msg": "retrying"}
        lines.append(json.dumps({"ts": stamp(second)} | event))
    return lines


CLOG = np.array([-0.15, 0.1, 0.02, 0.2])
SAMPLES = {
    "sensors.csv": sensors,
    "transactions.csv": transactions,
    "nginx.log": nginx,
    "app-log.jsonl": app_log,
}

if __name__ == "__main__":
    for name, make in SAMPLES.items():
        Path(__file__).with_name(name).write_text("\n".join(make(np.random.default_rng(0))) + "\n")
