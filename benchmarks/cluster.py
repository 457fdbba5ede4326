"""Workers with LOF over 100 keys: events a second, and the delay of a quiet key's anomaly.

    python -m benchmarks.cluster [SECONDS]

Each worker is held to one core. The feeder and the mock brokers need about a third of another, so
two workers show their full speed only on three cores or more. Linux only.
"""

import os
import statistics
import sys
import tempfile
import time
from collections import deque
from contextlib import closing
from itertools import repeat
from pathlib import Path

from benchmarks.runtime import FEATURES, events
from tests.brokers.rig import kafka_cluster
from tests.cluster.rig import Group

KEYS = 100
WINDOW = 1_000
BATCH = 10_000
# The mock keeps only about 5 MB of a partition.
MOST_UNSCORED = 100_000
CORES = sorted(os.sched_getaffinity(0))
SECTIONS = {
    "time": None,
    "key": "key",
    "features": FEATURES,
    # The feeder scrapes ten times a second, which series for keys would make costly.
    "metrics": {"listen": "127.0.0.1:0", "max_keys": 0},
    "scorer": {"type": "lof", "k": 20, "window": WINDOW},
}


def cpu_seconds(worker):
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def throughput(group, seconds):
    """Events a second by the clock, and for each CPU second of the busiest worker."""
    lines, sent = events(50 * BATCH, KEYS).splitlines(), 0
    places = [row % group.partitions for row in range(BATCH)]

    def scored():
        return sum(sum(worker.metric("events_total").values()) for worker in group.workers)

    def feed():
        nonlocal sent
        done = scored()
        while sent - done < MOST_UNSCORED:
            batch = lines[(start := sent % len(lines)) : start + BATCH]
            deque(map(group.producer.produce, repeat(group.topic), batch, repeat(None), places), 0)
            group.producer.flush()
            sent += BATCH
        time.sleep(0.1)
        return done

    def reading():
        return scored(), time.monotonic(), *map(cpu_seconds, group.workers)

    group.until(lambda: feed() >= 2 * KEYS * WINDOW)
    before = reading()
    group.until(lambda: feed() and time.monotonic() >= before[1] + seconds)
    total, wall, *cpu = (after - start for after, start in zip(reading(), before, strict=True))
    group.until(lambda: scored() == sent)
    return total / wall, total / max(cpu)


def delays(group):
    """From sending one anomaly into an idle cluster to reading it from the sink's topic."""
    for key in range(20):
        event = {"key": f"sensor-{key}", "probe": key} | dict.fromkeys(FEATURES, 1_000)
        started, sign = time.monotonic(), b'"probe":%d,' % key
        group.send(event)
        group.until(lambda sign=sign: any(sign in each for each in group.received("anomalies")))
        yield time.monotonic() - started
        time.sleep(0.013 * key)  # So as not to keep step with the workers' rounds.


def measure(workers, seconds):
    with (
        kafka_cluster() as kafka,
        tempfile.TemporaryDirectory() as folder,
        closing(Group(kafka, Path(folder), ["anomalies"], **SECTIONS)) as group,
    ):
        for number in range(workers):
            group.start(prefix=["taskset", "-c", str(CORES[-1 - number % len(CORES)])])
        group.until(group.settled)
        by_clock, by_cpu = throughput(group, seconds)
        waits = list(delays(group))
    print(
        f"{workers} worker(s): {by_clock:,.0f} events/s, {by_cpu:,.0f} for each CPU second of the "
        f"busiest; an anomaly takes {statistics.median(waits):.2f} s, at most {max(waits):.2f} s",
        flush=True,
    )
    return by_clock, by_cpu, max(waits)


def main():
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 30
    one, two = measure(1, seconds), measure(2, seconds)
    for target, met in {
        "one worker takes 40,000 events/s": one[0] >= 40_000,
        f"two take 1.6x on these {len(CORES)} cores ({two[0] / one[0]:.2f}x)": two[0]
        >= 1.6 * one[0],
        f"two take 1.6x by CPU time ({two[1] / one[1]:.2f}x)": two[1] >= 1.6 * one[1],
        "an anomaly takes under 2 s": max(one[2], two[2]) < 2,
    }.items():
        print(f"{target}: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
