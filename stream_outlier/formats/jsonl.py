"""JSON Lines: one object a line."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np

from stream_outlier.batch import Chunk, Ints, Rejection
from stream_outlier.formats.base import Decoder, FormatOptions, Memory, Rows
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.lines import GOOD, OTHER, QUOTE, SPACE, Bytes, Lines, closing_quote
from stream_outlier.formats.values import heads, members_of, reach
from stream_outlier.jit import kernel
from stream_outlier.limits import MAX_NESTING

_TOO_DEEP = OTHER
_REFUSALS = {_TOO_DEEP: ("too_deep", f"the JSON is nested more than {MAX_NESTING} levels deep")}
_OPEN, _CLOSE, _COLON, _N, _A = b"{}:Na"
_SQUARE = 0x20
"""The one bit by which `[` and `]` differ from `{` and `}`."""


class JsonlOptions(FormatOptions):
    """One JSON object a line. Dotted field names reach into nested objects."""

    type: Literal["jsonl"] = "jsonl"

    def build(self, fields: Fields) -> Decoder:
        return JsonlDecoder(fields)


class JsonlDecoder(Decoder):
    """Decodes into a struct of the wanted members alone, so that the others cost only a skip."""

    def __init__(self, fields: Fields) -> None:
        self._names = fields.names
        members = dict.fromkeys(head for name in self._names for head in heads(name))
        slots = {f"slot{number}": member for number, member in enumerate(members)}
        self._record: Any = dict
        with suppress(ValueError):  # a struct cannot have a quote or a backslash in a name
            declared = [(slot, Any, None) for slot in slots]
            self._record = msgspec.defstruct("Record", declared, rename=slots, gc=False)
        self._decoder = msgspec.json.Decoder(self._record)
        # A comprehension reads a slot three times as fast as attrgetter. No input reaches eval.
        self._columns: dict[str, Callable[[list[Any]], list[Any]]] = {
            member: eval(f"lambda records: [record.{slot} for record in records]")
            for slot, member in slots.items()
        }

    def decode(self, chunk: Chunk, memory: Memory) -> Rows:
        lines = Lines.of(chunk, _parse)
        braced = _survey(lines.data, lines.starts, lines.ends, lines.kinds)
        lines, rejected = lines.sift(_REFUSALS)
        records = self._at_once(chunk.data, len(lines)) if braced else None
        if records is None:
            records, lines = self._one_by_one(lines, rejected)

        def column(member: str) -> list[Any]:
            return self._columns[member](records)

        member = members_of(records) if self._record is dict else column
        values = {name: reach(member, name) for name in self._names}
        return Rows(len(records), lines, values, rejected)

    def _at_once(self, data: bytes, count: int) -> list[Any] | None:
        # decode_lines ignores line breaks. But `}` then `{` occurs only between two records,
        # so where every line is braced and the count is right, each line is one record.
        with suppress(msgspec.DecodeError):
            if len(records := self._decoder.decode_lines(data)) == count:
                return records
        return None

    def _one_by_one(self, lines: Lines, rejected: list[Rejection]) -> tuple[list[Any], Lines]:
        data = _without_nans(lines.data, lines.starts, lines.ends).tobytes()
        texts = replace(lines, chunk=Chunk(data, "")).texts()
        decoded = map(self._decoder.decode, texts)
        records: list[Any] = []
        failed: dict[int, tuple[str, str]] = {}
        while len(records) + len(failed) < len(texts):
            try:
                records.extend(decoded)  # keeps what it had, and resumes after the bad line
            except msgspec.DecodeError as error:
                row, cause = len(records) + len(failed), str(error)
                if "out of range" in cause or b"Infinity" in texts[row]:
                    with suppress(ValueError):
                        records.append(msgspec.convert(_parse(lines.text(row)), self._record))
                        continue
                failed[row] = ("malformed", f"not a JSON object: {cause}")
        bad = np.zeros(len(lines), bool)
        bad[list(failed)] = True
        rejected += lines.only(bad).reject_all(list(failed.values()))
        return records, lines.only(~bad)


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


@kernel
def _survey(data: Bytes, starts: Ints, ends: Ints, kinds: Ints) -> bool:
    """Mark the lines that nest too deeply. True if all others are blank or stand in braces."""
    braced = True
    for line in range(len(starts)):
        text = data[starts[line] : ends[line]]
        if kinds[line] == GOOD:
            opened = 0
            for at in range(len(text)):
                opened += text[at] | _SQUARE == _OPEN
            if opened > MAX_NESTING and _depth(text) > MAX_NESTING:
                kinds[line] = _TOO_DEEP
        if len(text) or kinds[line] == GOOD:
            braced &= kinds[line] == GOOD and text[0] == _OPEN and text[-1] == _CLOSE
    return braced


@kernel
def _depth(text: Bytes) -> int:
    depth = deepest = at = 0
    while at < len(text):
        if text[at] == QUOTE:
            at = closing_quote(text, at)
        else:
            depth += int(text[at] | _SQUARE == _OPEN) - int(text[at] | _SQUARE == _CLOSE)
            deepest = max(deepest, depth)
        at += 1
    return deepest


@kernel
def _without_nans(original: Bytes, starts: Ints, ends: Ints) -> Bytes:
    """A copy with an empty string, which is a blank too, for each bare NaN that Python wrote."""
    data = original.copy()
    for line in range(len(starts)):
        text = data[starts[line] : ends[line]]
        suspects = 0
        for at in range(len(text)):
            suspects += text[at] == _N
        at = 0
        while suspects and at + 2 < len(text):
            if text[at] == QUOTE:
                at = closing_quote(text, at)
            elif text[at] == _N and text[at + 1] == _A and text[at + 2] == _N:
                after = at + 3
                while after < len(text) and text[after] == SPACE:
                    after += 1
                if after < len(text) and text[after] != _COLON:  # NaN is no name
                    text[at], text[at + 1], text[at + 2] = QUOTE, QUOTE, SPACE
                at += 2
            at += 1
    return data
