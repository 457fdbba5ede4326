"""Loads or compiles a config's kernels, so that no client or broker has to wait for that."""

import msgspec

from stream_outlier.batch import SECOND, Chunk
from stream_outlier.config import Config
from stream_outlier.formats.fields import TimeOptions
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.jsonl import score_lines
from stream_outlier.pipeline import Pipeline
from stream_outlier.records import rfc3339

_EVENTS = 200


def rehearse(config: Config) -> None:
    """Take made-up events through a pipeline that is then thrown away."""
    time = config.time and TimeOptions(field=config.time.field)
    pipeline = Pipeline(config.model_copy(update={"time": time, "where": {}}))
    fields = pipeline.fields
    events = [
        dict.fromkeys(fields.texts, "0")
        | dict.fromkeys(fields.numbers, 1 + number % 7)
        | ({time.field: rfc3339(number * SECOND)} if time else {})
        for number in range(_EVENTS)
    ]
    lines = msgspec.json.Encoder().encode_lines(events) + b"malformed\n"
    table = ChunkReader(fields).decode(Chunk(lines, "rehearsal", arrived=SECOND))
    score_lines(pipeline.process_table(table))
    pipeline.advance(_EVENTS * SECOND)
    if config.source and config.source.format:
        config.source.format.build(fields).decode(Chunk(b"name=1\n", "rehearsal"), {})
