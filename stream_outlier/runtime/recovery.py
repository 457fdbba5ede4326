"""Brings an engine back to where the last run stopped, under a config that may have changed."""

import logging
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from stream_outlier.model.state import State
from stream_outlier.runtime.engine import Engine
from stream_outlier.runtime.persistence.checkpoint import Checkpoint
from stream_outlier.runtime.persistence.journal import incompatible_state
from stream_outlier.runtime.persistence.store import Store
from stream_outlier.sources.base import SESSION

log = logging.getLogger(__name__)


class Recovery(NamedTuple):
    untrained: bool
    changed: bool
    """Whether the older checkpoint, if there is one, is of no use under this config."""


COLD_START = Recovery(untrained=True, changed=True)


def recover(engine: Engine, store: Store) -> Recovery:
    checkpoint = store.load()
    if checkpoint is None:
        return COLD_START
    changed = checkpoint.about.settings != engine.settings
    try:
        orphans = engine.fanout.load(checkpoint.about.sinks)
        # The sinks may hold results of the journal already, and only the old config repeats those.
        before = _former_engine(checkpoint, engine) if changed else engine
        if not changed or before is not engine:
            check_layout(checkpoint.pipeline, before.pipeline.dump())
        discarded = before.restore(checkpoint)
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise incompatible_state(store.folder, error) from None
    replaying = False
    for entry in store.replay():
        if not replaying:
            log.info("the last run did not stop cleanly; replaying its journal")
            engine.fanout.resume(before.pipeline.open_incidents(), newcomers=False)
        before.apply(entry)
        replaying = True
    if before is not engine and not before.taken:
        log.info("the old config never took an event in, so this one starts afresh")
        kept = before.positions.items()
        engine.positions = {name: each for name, each in kept if name.startswith(SESSION)}
        return COLD_START
    if before is not engine:
        about, checkpoint = checkpoint.about, before.snapshot()
        if orphans:
            checkpoint.about.sinks = about.sinks
        discarded += engine.restore(checkpoint)
    if discarded or orphans:
        folder = store.set_aside(checkpoint)
        log.warning("%s; the old state is set aside in %s", "; ".join(discarded + orphans), folder)
    pipeline = engine.pipeline
    log.info("resuming at event %s, from %s", f"{pipeline.seq:,}", store.folder)
    relearn = not pipeline.config.learn or pipeline.keys_warming == pipeline.keys_held
    return Recovery(untrained=bool(discarded) and relearn, changed=changed)


def check_layout(saved: State, empty: State) -> None:
    """Kernels trust their arrays, so each must be like that of a pipeline which has no keys yet."""
    for name, model in empty.items():
        if (array := saved.get(name)) is None:
            raise ValueError(f"it lacks {name}")
        # What is empty, or packed as bytes, grows with the keys.
        grows = model.ndim > 0 and (len(model) == 0 or model.dtype == np.uint8)
        if (array.dtype, array.ndim) != (model.dtype, model.ndim):
            raise ValueError(f"{name} has another type")
        if array.shape[grows:] != model.shape[grows:]:
            raise ValueError(f"{name} has another shape")


def _former_engine(checkpoint: Checkpoint, engine: Engine) -> Engine:
    try:
        return Engine.with_settings(checkpoint.about.settings, engine.fanout)
    except ValidationError:
        log.warning("the last run's config is no longer valid; its last records may repeat")
        return engine
