"""JSON Lines: one object a line."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy as np

from stream_outlier.batch import Chunk, Rejection
from stream_outlier.formats.base import Decoder, FormatOptions, Memory, Rows
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.jsonl_rows import REFUSALS, survey, tidied
from stream_outlier.formats.lines import Lines
from stream_outlier.formats.values import heads, reach


class JsonlOptions(FormatOptions):
    """One JSON object a line. Dotted field names reach into nested objects."""

    type: Literal["jsonl"] = "jsonl"

    def build(self, fields: Fields) -> Decoder:
        return JsonlDecoder(fields)


class JsonlDecoder(Decoder):
    """Decodes into a struct of the wanted members alone, so that the others cost only a skip."""

    def __init__(self, fields: Fields) -> None:
        self._names = fields.names
        self._record: Any = dict
        with suppress(ValueError):  # a struct cannot have a quote or a backslash in a name
            self._record = _struct(self._names)
        self._decoder = msgspec.json.Decoder(self._record)
        self._untidy = False
        """Whether the last chunk needed tidying, so that the next is likely to."""

    def decode(self, chunk: Chunk, memory: Memory) -> Rows:
        lines = Lines.of(chunk, _parse)
        survey(lines.data, lines.starts, lines.ends, lines.kinds)
        lines, rejected = lines.sift(REFUSALS)
        records = None if rejected or self._untidy else self._at_once(chunk.data, len(lines))
        if records is None:
            data, self._untidy = tidied(lines.data, lines.starts, lines.ends)
            if (records := self._at_once(data.data, len(lines))) is None:
                records, lines = self._one_by_one(data.tobytes(), lines, rejected)
        values = {name: reach(records, name, _members) for name in self._names}
        return Rows(len(records), lines, values, rejected)

    def _at_once(self, data: bytes | memoryview, count: int) -> list[Any] | None:
        # decode_lines ignores line breaks. But `}` then `{` occurs only between two records,
        # so as every line is braced, each is one record if the count is right.
        with suppress(msgspec.DecodeError):
            if len(records := self._decoder.decode_lines(data)) == count:
                return records
        return None

    def _one_by_one(
        self, data: bytes, lines: Lines, rejected: list[Rejection]
    ) -> tuple[list[Any], Lines]:
        decoded = map(self._decoder.decode, data.split(b"\n")[:-1])
        records: list[Any] = []
        failed: dict[int, tuple[str, str]] = {}
        count = len(lines)
        while len(records) + len(failed) < count:
            try:
                records.extend(decoded)  # keeps what it had, and resumes after the bad line
            except msgspec.DecodeError as error:
                row, cause = len(records) + len(failed), str(error)
                if "out of range" in cause:
                    with suppress(ValueError):
                        records.append(_parse(lines.text(row)))
                        continue
                failed[row] = ("malformed", f"not a JSON object: {cause}")
        bad = np.zeros(count, bool)
        bad[list(failed)] = True
        rejected += lines.only(bad).reject_all(list(failed.values()))
        return records, lines.only(~bad)


def _struct(names: Sequence[str]) -> Any:
    """A type with the members under which these fields may stand, at every level."""
    types: dict[str, Any] = {head: Any for name in names for head in heads(name)}
    for head in types.keys() - names:
        inner = [name.removeprefix(f"{head}.") for name in names if name.startswith(f"{head}.")]
        if "." not in head:
            types[head] = _struct(inner) | list[Any] | str | float | bool | None
    declared = [(_slot(member), kind, None) for member, kind in types.items()]
    rename = {_slot(member): member for member in types}
    return msgspec.defstruct("Record", declared, rename=rename, gc=False)


def _slot(member: str) -> str:
    return f"slot_{member.encode().hex()}"


def _members(records: list[Any], name: str) -> list[Any]:
    """One member of each record, which is mostly a struct but may be any JSON value."""
    with suppress(AttributeError):
        return _slot_reader(name)(records)
    slot = _slot(name)
    return [each.get(name) if type(each) is dict else getattr(each, slot, None) for each in records]


@functools.cache
def _slot_reader(member: str) -> Callable[[list[Any]], list[Any]]:
    """A comprehension is three times as fast as attrgetter. Only hex digits reach eval."""
    return eval(f"lambda records: [record.{_slot(member)} for record in records]")  # type: ignore[no-any-return]


def _parse(line: bytes) -> Any:
    """The whole record. NaN, Infinity and 1e999 become null, which every JSON reader takes."""
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        text = line.decode()
        record = json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_whole)
        msgspec.json.encode(record)  # refuses half a surrogate pair, which no sink could write
        return record


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _whole(text: str) -> int | None:
    return None if _finite(text) is None else int(text)
