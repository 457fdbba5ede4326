"""Kill a following run at random moments, rotate its input, and compare with an unbroken run.

python -m benchmarks.soak [--kills 200] [--seed 0]
"""

import argparse
import gzip
import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "stream_outlier", "run"]
OUTPUTS = ("scores", "anomalies", "incidents")
KEPT = 100
"""Rotated files: enough to outlast a first start, which compiles."""
CONFIG = {
    "name": "soak",
    "time": "ts",
    "key": "sensor",
    "features": ["a", "b"],
    # A span in time would also be ended by the wall clock, which differs between the two runs.
    "incidents": {"close_after": "3 events"},
    "sinks": [{"type": "jsonl", "path": f"{emit}.jsonl", "emit": emit} for emit in OUTPUTS],
    "dead_letter": "rejected.jsonl",
}


class Writer(threading.Thread):
    """Appends events, in pieces that end anywhere, and rotates its file in every usual way."""

    def __init__(self, log: Path, whole: Path, seed: int) -> None:
        super().__init__()
        self.log, self.whole, self.chance = log, whole, random.Random(seed)
        self.lines = self.rotations = 0
        self.stop = threading.Event()

    def run(self) -> None:
        while not self.stop.wait(0.004):
            data = b"".join(self.line() for _ in range(self.chance.randint(1, 12)))
            cut = self.chance.randint(0, len(data))
            for path, piece in ((self.whole, data), (self.log, data[:cut]), (self.log, data[cut:])):
                with path.open("ab") as file:
                    file.write(piece)
            if self.chance.random() < 0.01:
                self.rotate()

    def line(self) -> bytes:
        self.lines += 1
        if self.chance.random() < 0.001:
            return b'{"torn": %d\n' % self.lines
        spike = 30 * (self.chance.random() < 0.003)
        event = {"ts": 1_700_000_000 + self.lines, "sensor": self.chance.randrange(5)}
        event |= {"a": self.chance.gauss(spike, 1), "b": self.chance.gauss(0, 1)}
        return json.dumps(event).encode() + b"\n"

    def rotate(self) -> None:
        self.rotations += 1
        for number in range(KEPT, 0, -1):
            for zipped in ("", ".gz"):
                path = Path(f"{self.log}.{number}{zipped}")
                if number == KEPT:
                    path.unlink(missing_ok=True)
                elif path.exists():
                    path.rename(f"{self.log}.{number + 1}{zipped}")
        rotated = Path(f"{self.log}.1")
        if self.chance.random() < 0.5:
            self.log.rename(rotated)
        else:
            shutil.copy(self.log, rotated)
            self.log.write_bytes(b"")
        if self.chance.random() < 0.5:
            Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
            rotated.unlink()


def size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def wait_for_growth(process: subprocess.Popen[bytes], path: Path, beyond: int) -> None:
    deadline = time.monotonic() + 120
    while size(path) <= beyond:
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{path} stopped growing; see the log beside it")
        time.sleep(0.005)


def soak(folder: Path, kills: int, seed: int) -> tuple[list[str], Writer]:
    """Returns the names of the outputs that differ, and the writer with its counts."""
    live, unbroken = folder / "live", folder / "unbroken"
    following = {
        "source": {"type": "file", "path": "app.jsonl", "follow": True},
        "state": {"every": "200ms"},
        "metrics": {"listen": "127.0.0.1:0"},
    }
    finite = {"source": {"type": "file", "path": "whole.jsonl"}}
    for place, extra in ((live, following), (unbroken, finite)):
        place.mkdir()
        (place / "config.yaml").write_text(json.dumps(CONFIG | extra))
    scores = live / "scores.jsonl"
    chance = random.Random(seed)
    writer = Writer(live / "app.jsonl", unbroken / "whole.jsonl", seed)
    with (live / "log").open("ab") as log:

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen([*COMMAND, live / "config.yaml"], stderr=log)

        process = start()
        try:
            while not list(live.glob("soak.state/journal-*1")) and process.poll() is None:
                time.sleep(0.01)  # Files rotated before a first run are rightly left unread.
            writer.start()
            for kill in range(kills):
                # Every fourth kill may strike while the run is still starting or recovering.
                if kill % 4 != 3:
                    wait_for_growth(process, scores, size(scores))
                time.sleep(chance.uniform(0, 0.5 if kill % 4 != 3 else 1.5))
                process.kill()
                process.wait()
                process = start()
            writer.stop.set()
            writer.join()
            subprocess.run([*COMMAND, unbroken / "config.yaml"], stderr=log, check=True)
            wait_for_growth(process, scores, size(unbroken / "scores.jsonl") - 1)
            process.terminate()
            process.wait()
        finally:
            writer.stop.set()
            process.kill()
    names = [f"{emit}.jsonl" for emit in OUTPUTS]
    wrong = [name for name in names if (live / name).read_bytes() != (unbroken / name).read_bytes()]
    if rejected_rows(live) != rejected_rows(unbroken):
        wrong.append("rejected.jsonl")
    return wrong, writer


def rejected_rows(folder: Path) -> list[str]:
    lines = (folder / "rejected.jsonl").read_text().splitlines()
    return [json.loads(line)["raw"] for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    wrong, writer = soak(folder, arguments.kills, arguments.seed)
    print(f"{arguments.kills} kills, {writer.rotations} rotations, {writer.lines:,} lines")
    if wrong:
        sys.exit(f"these differ from an unbroken run's, in {folder}: {', '.join(wrong)}")
    print("every output equals an unbroken run's")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
