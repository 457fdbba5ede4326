"""A cluster's shard without a broker.

It has no public entry, so this is the one module here that follows the package's internal names.
"""

import json

import numpy as np

from stream_outlier.runtime.backpressure import Backpressure
from stream_outlier.runtime.cluster.blob_store import BlobStore
from stream_outlier.runtime.cluster.shard import Shard
from stream_outlier.runtime.cluster.shuffle import Partitioner, PartitionWatermark
from stream_outlier.runtime.totals import RunSummary
from stream_outlier.sources.kafka.merge import Messages


class Store(dict):
    """A Quix transaction, which holds every value as bytes."""

    def set_bytes(self, key, value, prefix):
        self[key] = value

    def get_bytes(self, key, prefix, default=None):
        return super().get(key, default)

    def set(self, key, value, prefix):
        self[key] = json.dumps(value).encode()

    def get(self, key, prefix, default=None):
        return json.loads(self[key]) if key in self else default

    def delete(self, key, prefix):
        del self[key]


def keyed_topic(config, events, size):
    """The messages in which one worker sends events on to the only shard, `size` at a time."""
    partitioner, sent = Partitioner(config.source, config.key, 1), []
    for start in [*range(0, len(events), size), len(events)]:
        lines = [json.dumps(event).encode() for event in events[start : start + size]]
        sizes = np.array(list(map(len, lines)), np.int64)
        columns = np.broadcast_arrays(sizes, 0, start + np.arange(len(lines)), start + 1)
        batch = Messages(np.array(lines, object), *np.array(columns, np.int64))
        watermark = PartitionWatermark(0, start + len(lines), start + 1, False, False, 0)
        sent += [message for _, message in partitioner.split(batch, [watermark], 1)]
    return sent


def own_shard(folder, config, store, topic, *, saves=()):
    """Take over from `store`, and read the keyed topic to its end. Returns where it began."""
    shard = Shard(config, 0, BlobStore(lambda: store), folder, RunSummary(), Backpressure())
    shard.start(1)
    first = shard.offset
    for offset in range(first, len(topic)):
        shard.take(offset, topic[offset])
        if offset + 1 in saves:
            shard.save()
    shard.close()
    return first
