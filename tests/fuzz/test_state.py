"""A checkpoint whose checksums hold, but whose content is not what this version writes."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_outlier.errors import StreamOutlierError
from stream_outlier.runtime.persistence.checkpoint import (
    check_layout,
    read_checkpoint,
    write_checkpoint,
)
from tests.runtime.running import events, run
from tests.streams import pipeline_for
from tests.test_invariants import Stream, every_setup

CHANGES = {
    "missing": lambda array: None,
    "of another type": lambda array: np.zeros(array.shape, np.float16),
    "with another axis": lambda array: array[..., None],
    "twice as long": lambda array: np.concatenate(np.atleast_1d(array, array)),
}


@pytest.fixture
def saved(tmp_path):
    run(tmp_path, events(100))
    path = max((tmp_path / "state").glob("checkpoint-*"))

    def check(checkpoint):
        write_checkpoint(path, checkpoint)
        with pytest.raises(StreamOutlierError, match=r"not from this version.*move the state"):
            run(tmp_path, events(200))

    return read_checkpoint(path), check


@pytest.mark.parametrize("change", CHANGES)
def test_each_changed_array_is_refused(saved, change):
    sound, check = saved
    for name in sound.pipeline.keys() - {"clock.recent"}:  # which may have any length
        arrays = sound.pipeline | {name: CHANGES[change](sound.pipeline[name])}
        check(replace(sound, pipeline={n: a for n, a in arrays.items() if a is not None}))


@pytest.mark.parametrize("part", ["settings", "reader"])
def test_a_changed_description_is_refused(saved, part):
    sound, check = saved
    check(replace(sound, meta=msgspec.structs.replace(sound.meta, **{part: {}})))


@every_setup
def test_only_a_sound_state_has_the_layout_of_an_empty_one(setup):
    pipeline = pipeline_for(3, key="k", **setup)
    empty = pipeline.dump()
    pipeline.process_table(Stream(0).table(slice(None)))
    check_layout(pipeline.dump(), empty)
    with pytest.raises(ValueError, match="has another shape"):
        check_layout(pipeline.dump(), pipeline_for(2, key="k", **setup).dump())
