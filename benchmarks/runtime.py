"""What a long run costs: latency, idle CPU, memory, and the journal and checkpoints.

    python -m benchmarks.runtime [latency] [idle] [keys] [steady] [journal] [pause]

Linux only, since it reads the processes' figures from /proc.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

COMMAND = [sys.executable, "-m", "stream_outlier", "run"]
FEATURES = [f"f{number}" for number in range(8)]
FOLLOWING = {
    "source": {"type": "file", "path": "*.log", "follow": True},
    "sinks": [{"type": "jsonl", "emit": "scores"}],
    "metrics": "127.0.0.1:0",
}


def events(count: int, keys: int, minute: int | None = None) -> bytes:
    """With `minute`, they have stamps from then on, a minute apart for each key."""
    values = np.random.default_rng(minute or 0).normal(size=(len(FEATURES), count)).round(4)
    frame = pl.DataFrame(
        {"key": np.arange(count) % keys, **dict(zip(FEATURES, values, strict=True))}
    )
    if minute is not None:
        frame = frame.with_columns(ts=1_780_000_000 + 60 * (minute + np.arange(count) // keys))
    return frame.with_columns(pl.format("sensor-{}", "key").alias("key")).write_ndjson().encode()


@contextlib.contextmanager
def running(folder: Path, **sections: Any) -> Iterator[Any]:
    config = folder / "config.yaml"
    config.write_text(json.dumps({"key": "key", "features": FEATURES} | sections))
    pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, config], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: Any) -> Any:
    """Wait for a finite run, and return its use of resources."""
    process.stdin.close()
    log = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log)
    return usage


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1_024 / 1e6


def latency(folder: Path) -> None:
    """From a line's write to its record, at 1,000 events/s, over two checkpoints."""
    warm_up, measured = 6_000, 22_000
    lines = events(warm_up + measured, 100).splitlines(keepends=True)
    written, received = [], []
    with running(folder, **FOLLOWING) as process, (folder / "a.log").open("ab", 0) as log:
        for part in (lines[: warm_up - 1], lines[warm_up - 1 : warm_up]):
            log.write(b"".join(part))
            for _ in part:
                process.stdout.readline()

        def write() -> None:
            start = time.perf_counter()
            for number, line in enumerate(lines[warm_up:]):
                time.sleep(max(start + number / 1_000 - time.perf_counter(), 0))
                written.append(time.perf_counter())
                log.write(line)

        threading.Thread(target=write).start()
        for _ in range(measured):
            process.stdout.readline()
            received.append(time.perf_counter())
    median, p99 = np.percentile(np.subtract(received, written) * 1e3, [50, 99])
    print(f"latency at 1,000 events/s: median {median:.1f} ms, p99 {p99:.1f} ms (target 10)")


def idle(folder: Path) -> None:
    for number, line in enumerate(events(100, 100).splitlines(keepends=True)):
        (folder / f"{number}.log").write_bytes(line)
    with running(folder, **FOLLOWING) as process:
        for _ in range(100):
            process.stdout.readline()
        time.sleep(12)  # Past the checkpoint that saves those lines.
        before, seconds = cpu_seconds(process.pid), 15
        time.sleep(seconds)
        share = (cpu_seconds(process.pid) - before) / seconds
    print(f"idle CPU, following 100 files: {share:.2%} (target 1%)")


def keys(folder: Path) -> None:
    """Peak memory of a following run, up to and with its first checkpoint."""
    for scorer, each, target in (("gaussian", 60, 400), ("auto", 60, None), ("lof", 3, 500)):
        timed = scorer == "auto"
        sections = {"scorer": scorer, "state": {"every": "1s"}, "time": "ts" if timed else None}
        # The first run compiles, which takes memory that later runs do not need.
        for count in (100, 100_000):
            place = Path(tempfile.mkdtemp(dir=folder))
            (place / "a.log").write_bytes(events(count * each, count, 0 if timed else None))
            with running(place, **FOLLOWING, **sections) as process:
                for _ in range(count * each):
                    process.stdout.readline()
                time.sleep(3)
                peak = peak_megabytes(process.pid)
                process.terminate()
                summary = process.communicate()[1].decode().splitlines()[-1]
        wanted = f" (target {target})" if target else ""
        print(f"100,000 {scorer} keys of {each} events: {peak:.0f} MB{wanted}; {summary}")


def steady(folder: Path) -> None:
    block, peaks = events(500_000, 100), {}
    sinks = [{"type": "jsonl", "path": os.devnull, "emit": "anomalies"}]
    with running(folder, source="stdin", sinks=sinks, state={}, metrics="127.0.0.1:0") as process:
        for blocks in range(1, 101):
            process.stdin.write(block)
            peaks[blocks] = peak_megabytes(process.pid)
    print(f"peak memory: {peaks[10]:.0f} MB at 5 million events, {peaks[100]:.0f} MB at 50 million")


def journal(folder: Path) -> None:
    count = 3_000_000
    (folder / "all").write_bytes(events(count, 100))
    (folder / "few").write_bytes(events(10_000, 100))
    sinks = [{"type": "jsonl", "path": "out", "emit": "anomalies"}]
    times: dict[tuple[str, bool], list[tuple[float, float]]] = {}
    for _ in range(4):
        for path, saving in (("few", False), ("few", True), ("all", False), ("all", True)):
            state = {"dir": tempfile.mkdtemp(dir=folder)} if saving else None
            source, start = {"type": "file", "path": path}, time.perf_counter()
            with running(folder, source=source, sinks=sinks, state=state) as process:
                usage = finish(process)
            taken = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            times.setdefault((path, saving), []).append(taken)
    best = {run: np.min(taken, axis=0) for run, taken in times.items()}
    plain, saved = (count / (best["all", each] - best["few", each]) for each in (False, True))
    for clock, without, with_state in zip(("wall", "CPU"), plain, saved, strict=True):
        print(
            f"events a second of {clock} time: {without:,.0f} without state, {with_state:,.0f} "
            f"with; the cost is {1 - with_state / without:.0%} (target 20%)"
        )


def pause(folder: Path) -> None:
    """How long the scoring thread is held up by a checkpoint of full windows or many keys."""
    from stream_outlier.batch import Chunk
    from stream_outlier.config import Config
    from stream_outlier.runtime.backpressure import Backpressure
    from stream_outlier.runtime.engine import Engine
    from stream_outlier.runtime.fanout import SinkFanout
    from stream_outlier.runtime.persistence.store import Store
    from stream_outlier.sources.base import SourceBatch

    for scorer, keys, rounds in (
        ("lof", 1_000, 11),
        ("gaussian", 100_000, 60),
        ("auto", 100_000, 60),
    ):
        timed = scorer == "auto"
        sinks = [{"type": "jsonl", "path": os.devnull}]
        config = Config.model_validate(
            {"key": "key", "features": FEATURES, "scorer": scorer, "sinks": sinks}
            | ({"time": "ts"} if timed else {})
        )
        engine = Engine(config, None, SinkFanout(config, Backpressure()))
        for minute in range(rounds):
            lines = events(100_000, keys, minute if timed else None)
            engine.apply(SourceBatch([Chunk(lines, "a")]))
        for _ in range(3):  # The first two also take new pages for the system's file cache.
            with contextlib.closing(Store(folder / scorer)) as store:
                start, used = time.perf_counter(), time.thread_time()
                store.save_in_background(checkpoint := engine.snapshot())
                paused, used = time.perf_counter() - start, time.thread_time() - used
            print(
                f"a checkpoint of {keys:,} {scorer} keys ({checkpoint.size / 1e6:.0f} MB) pauses "
                f"scoring for {paused:.2f} s (target 0.5; {used:.2f} s of CPU), and is on disk "
                f"after {time.perf_counter() - start:.2f} s"
            )


def main() -> None:
    benchmarks = {each.__name__: each for each in (latency, idle, keys, steady, journal, pause)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder))


if __name__ == "__main__":
    main()
