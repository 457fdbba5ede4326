r"""The same pipeline on several workers, under Quix Streams.

    source topic -> Router -> keyed topic -> Merger -> Engine -> sinks
                                             \____ Shard ____/

The keyed topic is also the journal. All that a shard does follows from its partition of that
topic, the clock's ticks included, so snapshots can be rare and a failover repeats results exactly.
"""
