"""How fast each format decodes, in CPU time on one core, beside its peers in the same run.

Run it with `python -m benchmarks.formats`, and name some cases to run only those.
"""

import io
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

os.environ.setdefault("POLARS_MAX_THREADS", "1")

import orjson
import polars as pl

from stream_outlier.batch import Chunk
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.fields import Fields, TimeOptions
from stream_outlier.formats.reader import ChunkReader

ROWS = 40_000
CHUNK_BYTES = 512 << 10
FEATURES = tuple(f"f{number}" for number in range(8))
SENSORS = Fields(FEATURES, ("sensor",), TimeOptions(field="ts"))
ZONED = Fields(FEATURES, ("sensor",), TimeOptions(field="ts", zone="Europe/Berlin"))
NESTED = Fields(tuple(f"data.{name}" for name in FEATURES), ("sensor",), SENSORS.time)
WIDE = Fields(tuple(f"f{number}" for number in range(200)), ("sensor",), SENSORS.time)
REQUESTS = Fields(("status", "body_bytes_sent"), ("method",), TimeOptions(field="time_local"))
ISO = "%Y-%m-%dT%H:%M:%S.%fZ"
LINE_PATTERN = r"^ts=(?P<ts>\S+) sensor=(?P<sensor>\S+)" + "".join(
    rf" {name}=(?P<{name}>\S+)" for name in FEATURES
)
MTAIL_PROGRAM = r"""
counter requests by status
/^\S+ \S+ \S+ \[[^\]]+\] "[^"]*" (?P<status>\d{3}) / {
  requests[$status]++
}
"""


def events(spelling=None):
    draw = random.Random(0)
    for row in range(ROWS):
        stamp = 1_780_000_000 + row * 0.125
        yield {
            "ts": datetime.fromtimestamp(stamp, UTC).strftime(spelling) if spelling else stamp,
            "sensor": f"s{draw.randrange(100)}",
            **{name: round(draw.gauss(0, 1), 4) for name in FEATURES},
        }


def jsonl(records):
    return [orjson.dumps(record) for record in records]


def csv(records, delimiter=",", cell=str):
    first = next(records)
    rows = chain([first.keys(), first.values()], (record.values() for record in records))
    return [delimiter.join(map(cell, row)).encode() for row in rows]


def logfmt(records):
    return [" ".join(f"{k}={v}" for k, v in record.items()).encode() for record in records]


def access_log():
    draw = random.Random(0)
    return [
        f"10.0.{draw.randrange(256)}.{draw.randrange(256)} - - [{event['ts']}] "
        f'"GET /items/{draw.randrange(9999)}?page=2 HTTP/1.1" {draw.choice([200, 404, 502])} '
        f'{draw.randrange(50_000)} "https://example.org/" "Mozilla/5.0 (X11; Linux x86_64; '
        'rv:128.0) Gecko/20100101 Firefox/128.0"'.encode()
        for event in events("%d/%b/%Y:%H:%M:%S +0000")
    ]


def spoiled(lines, every, spoil=lambda line: line[: len(line) // 2]):
    return [spoil(line) if row % every == 1 else line for row, line in enumerate(lines)]


def with_first_value(value, every):
    return (
        event | {"f0": value} if row % every == 1 else event for row, event in enumerate(events())
    )


def widened(event):
    return event | {name: event[FEATURES[n % 8]] for n, name in enumerate(WIDE.numbers)}


def nested(event):
    data = {name: event.pop(name) for name in FEATURES}
    return event | {"data": data}


CASES = {
    "jsonl": lambda: ("jsonl", SENSORS, jsonl(events())),
    "jsonl, ISO times": lambda: ("jsonl", SENSORS, jsonl(events(ISO))),
    "jsonl, local times in a zone": lambda: ("jsonl", ZONED, jsonl(events("%d.%m.%Y %H:%M:%S"))),
    "jsonl, 1% bad rows": lambda: ("jsonl", SENSORS, spoiled(jsonl(events()), 100)),
    "jsonl, 50% bad rows": lambda: ("jsonl", SENSORS, spoiled(jsonl(events()), 2)),
    "jsonl, 1% bad times": lambda: (
        "jsonl",
        SENSORS,
        spoiled(jsonl(events(ISO)), 100, lambda line: line.replace(b"T", b"?")),
    ),
    "jsonl, 50% with a word for a number": lambda: (
        "jsonl",
        SENSORS,
        jsonl(with_first_value("Bad", 2)),
    ),
    "jsonl, 50% with NaN": lambda: (
        "jsonl",
        SENSORS,
        [line.replace(b"null", b"NaN") for line in jsonl(with_first_value(None, 2))],
    ),
    "jsonl, nested": lambda: ("jsonl", NESTED, jsonl(map(nested, events()))),
    "jsonl, 100 unwanted fields": lambda: (
        "jsonl",
        SENSORS,
        jsonl(event | {f"x{number}": number for number in range(100)} for event in events()),
    ),
    "csv": lambda: ("csv", SENSORS, csv(events())),
    "csv, ISO times": lambda: ("csv", SENSORS, csv(events(ISO))),
    "csv, 1% bad rows": lambda: ("csv", SENSORS, spoiled(csv(events()), 100)),
    "csv, 50% bad rows": lambda: ("csv", SENSORS, spoiled(csv(events()), 2)),
    "csv, 1% with a word for a number": lambda: ("csv", SENSORS, csv(with_first_value("Bad", 100))),
    "csv, 50% with a blank": lambda: ("csv", SENSORS, csv(with_first_value("", 2))),
    "csv, all quoted": lambda: ("csv", SENSORS, csv(events(ISO), cell='"{}"'.format)),
    "csv, decimal commas": lambda: (
        "csv",
        SENSORS,
        csv(events("%Y-%m-%d %H:%M:%S"), ";", lambda value: str(value).replace(".", ",")),
    ),
    "csv, 200 features": lambda: ("csv", WIDE, csv(map(widened, events()))),
    "jsonl, 200 features": lambda: ("jsonl", WIDE, jsonl(map(widened, events()))),
    "logfmt": lambda: ("logfmt", SENSORS, logfmt(events(ISO))),
    "regex": lambda: ({"type": "regex", "pattern": LINE_PATTERN}, SENSORS, logfmt(events(ISO))),
    "access_log": lambda: ("access_log", REQUESTS, access_log()),
}


def best_seconds(job):
    job()
    timings = []
    for _ in range(5):
        began = time.process_time()
        job()
        timings.append(time.process_time() - began)
    return min(timings)


def decoding_seconds(format, fields, pieces):
    """For pieces that are each so many lines and their bytes."""
    chunks, first_line = [], 1
    for count, data in pieces:
        chunks.append(Chunk(data, "benchmark", first_line=first_line))
        first_line += count
    reader = ChunkReader(fields, FormatOptions.model_validate(format))
    assert sum(reader.decode(chunk).size for chunk in chunks) >= 0.49 * (first_line - 1)
    return best_seconds(lambda: [reader.decode(chunk).size for chunk in chunks])


def in_pieces(lines, size):
    parts = (lines[start : start + size] for start in range(0, len(lines), size))
    return [(len(part), b"\n".join(part) + b"\n") for part in parts]


def mtail_seconds(lines):
    """The CPU time that mtail needs to count these lines by status, less that of its start."""

    def run(data):
        log.write_bytes(data)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = ["mtail", "--one_shot", "--address=127.0.0.1", "--port=0"]
        subprocess.run(
            [*command, "--progs", program, "--logs", log], check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        program, log = Path(folder, "count.mtail"), Path(folder, "access.log")
        program.write_text(MTAIL_PROGRAM)
        return min(run(b"\n".join(lines) + b"\n") for _ in range(3)) - run(lines[0] + b"\n")


def report(name, seconds, alone=""):
    print(f"{name:40} {ROWS / seconds:12,.0f} {seconds / ROWS * 1e9:9,.0f} {alone:>16}")


def main(names):
    print(f"{'':40} {'rows/s':>12} {'ns a row':>9} {'us a lone line':>16}")
    for name, make in CASES.items():
        if names and name not in names:
            continue
        format, fields, lines = make()
        size = CHUNK_BYTES * len(lines) // sum(map(len, lines))
        alone = decoding_seconds(format, fields, in_pieces(lines[:200], 1)) / 200
        report(name, decoding_seconds(format, fields, in_pieces(lines, size)), f"{alone * 1e6:.0f}")
    if names:
        return
    piece = io.BytesIO()
    pl.DataFrame(events()).write_parquet(piece, compression="uncompressed")
    report("parquet", decoding_seconds("parquet", SENSORS, [(ROWS, piece.getvalue())]))
    lines = jsonl(events())
    report(
        "peer: orjson, to dicts only", best_seconds(lambda: any(not orjson.loads(x) for x in lines))
    )
    if shutil.which("mtail"):
        report("peer: mtail, counting an access log", mtail_seconds(access_log()))


if __name__ == "__main__":
    main(sys.argv[1:])
