"""Versioned plain data, and the decoder state of release 0.1.0."""

import pytest

from stream_outlier.batch import SECOND, Chunk
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.model.stored import Stored
from tests.formats.reading import plain, wanted

MINUTE = 60 * SECOND
MIDNIGHT = 1_761_436_800 * SECOND
"""In UTC, on 26 October 2025. An hour later, clocks in Berlin went back."""


class Span(Stored):
    version = 2
    version_0_fields = ("start", "size")

    start: int
    end: int
    note: str = "new"

    @classmethod
    def migrate(cls, saved, version):
        if version == 0:
            return super().migrate(saved, version)
        return {"start": saved["start"], "end": saved["start"] + saved["size"]}


@pytest.mark.parametrize(
    "saved", [[3, 4], {"version": 1, "size": 4, "start": 3}, {"version": 2, "end": 7, "start": 3}]
)
def test_each_earlier_version_is_migrated(saved):
    assert Span.load(saved).dump() == {"version": 2, "start": 3, "end": 7, "note": "new"}


def test_a_later_version_is_refused():
    with pytest.raises(StreamOutlierError, match="Span has version 3"):
        Span.load({"version": 3, "start": 3, "end": 7})


def restored(fields, **stream):
    reader = ChunkReader(fields)
    reader.load({"streams": {"a": {"type": "csv", "times": {}, **stream}}, "times": {}})
    return reader


def test_version_0_keeps_held_rows_and_an_assumed_mark():
    held, assumed = [b'"b\n', 3], ["1.234", 2]
    reader = restored(wanted("v", "k"), header="k,v", held=held, mark=".", assumed=assumed)
    table = reader.decode(Chunk(b'c",2\nd,"1,5"\n', "a", first_line=4))
    assert plain(table).rows == [(2, "b\nc")]
    assert "casts doubt on '1.234' in line 2" in table.rejected[0].cause


def test_version_0_keeps_the_lines_that_were_no_header():
    reader = restored(wanted("v"), above=1, likeliest="x", passed=[[b"x", 1]], told=True)
    table = reader.decode(Chunk(b"", "a", first_line=2, last=True, arrived=1))
    assert [(each.place, each.raw) for each in table.rejected] == [("a:1", b"x")]


def test_version_0_keeps_its_place_in_a_repeated_hour():
    times = {"clock": [MIDNIGHT + 50 * MINUTE, 1, MIDNIGHT + 30 * MINUTE, 1]}
    fields = wanted("v", time={"field": "t", "zone": "Europe/Berlin"})
    reader = restored(fields, header="t,v", times=times)
    table = reader.decode(Chunk(b"2025-10-26 02:10:00,1\n", "a", first_line=4))
    assert table.times.tolist() == [MIDNIGHT + 70 * MINUTE]
