"""Fill the kernel cache by running every scorer on made-up events, so that a run starts at once."""

import numpy as np

from stream_outlier.batch import SECOND, Chunk
from stream_outlier.config import Config
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.pipeline import Pipeline
from stream_outlier.runtime.metrics import Metrics
from stream_outlier.scorers.base import ScorerOptions

START = 1_700_000_000
EVENTS = 6_000
LINES = {
    "events.jsonl": ("", '{{"ts": {0}, "key": "{1}", "a": {2}, "b": {3}, "label": {4}}}\n'),
    "events.csv": ("ts,key,a,b,label\n", "{0},{1},{2},{3},{4}\n"),
}
# river's detectors have no kernels.
SCORERS = [{"type": name} for name in ScorerOptions.registered() if name != "river"]
SCORERS.append({"type": "gaussian", "covariance": "full"})


def chunks() -> list[Chunk]:
    values = np.random.default_rng(0).normal(size=(EVENTS, 2))
    values[::500] += 50
    rows = [(START + n, n % 2, a, b, int(a > 25)) for n, (a, b) in enumerate(values.tolist())]
    return [
        Chunk((header + "".join(line.format(*row) for row in rows)).encode(), name, name)
        for name, (header, line) in LINES.items()
    ]


def exercise(scorer: dict[str, str]) -> None:
    config = Config.model_validate(
        {"time": "ts", "key": "key", "features": ["a", "b"], "label": "label", "scorer": scorer}
    )
    pipeline = Pipeline(config)
    reader = ChunkReader(pipeline.fields, None)
    metrics = Metrics(pipeline, {})
    for chunk in chunks():
        metrics.observe(pipeline.process_table(reader.decode(chunk)), 0.0)
        metrics.heartbeat(source_up=True, backlog=False)
        pipeline.advance((START + 2 * EVENTS) * SECOND)
        saved, pipeline = pipeline.dump(), Pipeline(config)
        pipeline.load(saved)


if __name__ == "__main__":
    for scorer in SCORERS:
        exercise(scorer)
        print("compiled", *scorer.values(), flush=True)
