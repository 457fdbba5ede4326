"""`auto` beside river's forecasting detector, in one run, on one core, in CPU time.

The series has a value a minute, with a daily pattern, and is timed after its first month.
"""

from benchmarks.pipeline import Bench  # It pins this process to one core.
from benchmarks.timing import compare, rate_of

# isort: split

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from river import anomaly, time_series

from stream_outlier import Pipeline
from stream_outlier.batch import Chunk
from stream_outlier.config import Config
from stream_outlier.formats.reader import ChunkReader

DAY, TABLE = 1_440, 10_000
MATURE, TIMED = 50_000, 300_000


def series(width, events=MATURE + 3 * TIMED):
    minutes = np.arange(events)
    noise = np.random.default_rng(0).normal(size=(events, width))
    values = (50 + 10 * np.sin(2 * np.pi * minutes / DAY)[:, None] + noise).round(4)
    frame = pl.DataFrame(values, [f"f{index}" for index in range(width)])
    return frame.with_columns(ts=1_780_000_000 + 60 * minutes)


def river_rate(events=10_000):
    detector = anomaly.PredictiveAnomalyDetection(time_series.SNARIMAX(p=12, d=1, q=0))
    parts = iter(np.split(series(1, 3 * events)["f0"].to_numpy(), 3))

    def work():
        for value in next(parts).tolist():
            detector.score_one(None, value)
            detector.learn_one(None, value)

    return rate_of(work, events)


def pipeline_rate(frame):
    """From decoded tables to results, with explanations, the threshold and the incidents."""
    pipeline = Pipeline(Config.model_validate({"time": "ts", "features": frame.columns[:-1]}))
    reader = ChunkReader(pipeline.fields)
    chunks = (Chunk(part.write_ndjson().encode(), "series") for part in frame.iter_slices(TABLE))
    tables = iter([reader.decode(chunk) for chunk in chunks])

    def work(events=TIMED):
        for _ in range(events // TABLE):
            pipeline.process_table(next(tables))

    work(MATURE)
    return rate_of(work, TIMED)


def command_rate(frame, bench):
    frame.write_ndjson(path := bench.folder / "series.jsonl")
    return bench.rate(path, len(frame), scorer="auto", key=[], features=frame.columns[:-1])


def main(folder):
    bench, river = Bench(folder), river_rate()
    one, eight = series(1), series(8)
    compare("auto, 1 feature, Pipeline", pipeline_rate(one), "river SNARIMAX", river, 35)
    compare("auto, 1 feature, the command", command_rate(one, bench), "river SNARIMAX", river)
    compare("auto, 8 features, Pipeline", pipeline_rate(eight), "wanted", 250_000, 1)
    compare("auto, 8 features, the command", command_rate(eight, bench), "wanted", 250_000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
