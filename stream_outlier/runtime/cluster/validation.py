"""Checks that a config can run on a cluster."""

import re
from collections.abc import Iterator

from stream_outlier.config import Config
from stream_outlier.errors import ConfigError
from stream_outlier.sources.kafka import KafkaOptions

_SCATTERED = "a file would be scattered over the workers' disks"


def cluster_source(config: Config) -> KafkaOptions:
    """The config's source, with its group filled in. A ConfigError lists what cannot work."""
    source = config.source
    if not isinstance(source, KafkaOptions):
        raise ConfigError("--engine quix needs a source of type kafka, which workers can share")
    group = source.group_for(config.name)
    problems = list(_problems(config))
    if not re.fullmatch(r"\w[\w.-]*", group, re.ASCII):
        problems.append(
            f"source.group: {group!r} becomes part of topics' names, so set one that holds only "
            "letters, digits, '.', '_' and '-'"
        )
    if problems:
        raise ConfigError("\n  ".join(["this config cannot run on a cluster:", *problems]))
    return source.model_copy(update={"group": group})


def _problems(config: Config) -> Iterator[str]:
    if config.threshold.pools_keys:
        yield (
            f"threshold: {config.threshold.type} is shared by all keys, and each worker sees only "
            "some of them; use rate"
        )
    for owner in config.entities:
        yield (
            f"features: `by: {owner}` keeps history across keys, which are on different workers; "
            f"leave it out, or make {owner} the `key`"
        )
    if config.label and config.label.id:
        yield "label.id: a late label has no key, so it cannot reach the worker that has its event"
    for sink in config.sinks:
        if sink.files():
            yield f"sinks: {_SCATTERED}; replace {sink.files()[0].name} with a kafka sink"
    if config.dead_letter:
        yield f"dead_letter: {_SCATTERED}; the log gives a rejected message's partition and offset"
