"""A checkpoint whose checksums hold, but whose content is not what this version writes."""

import re
import shutil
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
from tests.streams import pipeline_for, table_of
from tests.test_invariants import SETUPS, name_of

CHANGES = {
    "missing": lambda array: None,
    "of another type": lambda array: np.zeros(array.shape, np.float16),
    "with another axis": lambda array: array[..., None],
    "twice as long": lambda array: np.concatenate(np.atleast_1d(array, array)),
}


@pytest.fixture
def saved(tmp_path):
    """A sound checkpoint, and a function that tells whether a run refuses to start from another."""
    run(tmp_path, events(100))
    path = max((tmp_path / "state").glob("checkpoint-*"))

    def is_refused(checkpoint):
        shutil.rmtree(path.parent)
        path.parent.mkdir()
        write_checkpoint(path, checkpoint)
        try:
            run(tmp_path, events(200))
        except StreamOutlierError as error:
            message = str(error)
        else:
            return False
        assert re.search(r"not from this version.*move the state", message)
        return True

    return read_checkpoint(path), is_refused


@pytest.mark.parametrize("change", CHANGES)
def test_each_changed_array_is_converted_or_refused_in_words(saved, change):
    sound, is_refused = saved
    refused = set()
    for name in sound.pipeline:
        arrays = sound.pipeline | {name: CHANGES[change](sound.pipeline[name])}
        if is_refused(replace(sound, pipeline={n: a for n, a in arrays.items() if a is not None})):
            refused.add(name)
    if change in ("with another axis", "twice as long"):
        assert refused >= {n for n, a in sound.pipeline.items() if "scorer." in n and a.ndim}
    else:
        assert "definitions" in refused
    if change == "missing":  # As when a later release adds an array to a scorer.
        assert not [name for name in refused if name.startswith("scorer.")]


@pytest.mark.parametrize("part", ["settings", "reader"])
def test_a_changed_description_is_refused(saved, part):
    sound, is_refused = saved
    assert is_refused(replace(sound, meta=msgspec.structs.replace(sound.meta, **{part: {}})))


@pytest.mark.parametrize("setup", SETUPS, ids=name_of)
def test_only_a_sound_state_has_the_layout_of_an_empty_one(setup):
    setup = {"key": "k", "label": "y", **setup}
    pipeline, rows = pipeline_for(3, **setup), np.arange(200)
    empty = pipeline.dump()
    values = np.random.default_rng(0).normal(size=(200, 3))
    pipeline.apply(table_of(values, keys=rows % 2, times=rows, labels=rows % 9 == 0))
    check_layout(pipeline.dump([]), empty)
    with pytest.raises(ValueError, match="has another shape"):
        check_layout(pipeline.dump([]), pipeline_for(2, **setup).dump())
