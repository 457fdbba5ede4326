"""Web servers' access logs: the common and combined formats, or any nginx `log_format`."""

import math
import re
from typing import Any, Literal

import numpy as np
from pydantic import field_validator

from stream_outlier.batch import Chunk, Ints
from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import DecodedRows, Decoder, DecoderState, FormatOptions
from stream_outlier.formats.fields import Fields, lacking
from stream_outlier.formats.lines import (
    BACKSLASH,
    GOOD,
    OTHER,
    QUOTE,
    SPACE,
    Bytes,
    LineSpans,
    Refusals,
)
from stream_outlier.formats.spans import numbers, strings
from stream_outlier.formats.values import as_shown, to_number
from stream_outlier.kernels.jit import inlined, kernel

COMMON = '$remote_addr $remote_ident $remote_user [$time_local] "$request" $status $body_bytes_sent'
COMBINED = COMMON + ' "$http_referer" "$http_user_agent"'

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_MISFIT = OTHER
_DASH, _QUESTION, _ZERO, _NINE, _COMMA, _COLON = b"-?09,:"
_ANY, _LIST, _STATUS, _CLOCK = range(4)
"""What a variable may hold, where that is more than the text up to the next literal."""


class AccessLogOptions(FormatOptions):
    """An access log of nginx or Apache. Fields are named as nginx names its variables, and
    `$request` also gives `method` and `path`."""

    type: Literal["access_log"] = "access_log"
    log_format: str | None = None
    """The string of nginx's `log_format` directive. By default, the common and combined formats."""

    @field_validator("log_format")
    @classmethod
    def _check_log_format(cls, given: str | None) -> str | None:
        if given is None:
            return None
        given = given.strip()
        if re.fullmatch(r"(?:'[^']*'\s*)+;?", given):  # pasted as nginx.conf quotes it
            given = "".join(re.findall(r"'([^']*)'", given))
        literals = _VARIABLE.split(given)[::3]
        if len(literals) == 1:
            raise ValueError(
                "has no variable; write it as nginx does, as in '$status $request_time'"
            )
        return given.replace("\\t", "\t")

    def build(self, fields: Fields) -> Decoder:
        return AccessLogDecoder(fields, self.log_format)


class AccessLogDecoder(Decoder):
    """Splits each line at the literal text of a `log_format`."""

    def __init__(self, fields: Fields, log_format: str | None) -> None:
        self._fields = fields
        literals, self._names = _parse_format(log_format or COMBINED)
        self._template = (
            np.frombuffer(b"".join(literals), np.uint8),
            np.cumsum([0, *map(len, literals)]),
            np.array([_content(name) for name in self._names]),
            # A common line is a combined one that ends early.
            len(_parse_format(log_format or COMMON)[1]),
            self._names.index("request") if "request" in self._names else -1,
        )
        self._names += ["method", "path"] * ("request" in self._names)
        cause = "the line does not fit `log_format`"
        if not log_format:
            cause = "the line is in neither the common nor the combined format; set `log_format`"
        self._refusals: Refusals = {_MISFIT: ("malformed", cause)}
        if missing := fields.missing_among(self._names):
            raise ConfigError(f"the access log's `log_format` {lacking(missing, self._names)}")

    def decode(self, chunk: Chunk, state: DecoderState) -> DecodedRows:
        lines = LineSpans.of(chunk, self._event)
        spans = _match(lines.data, lines.starts, lines.ends, lines.kinds, *self._template)
        good, rejected = lines.sift(self._refusals)
        rows = DecodedRows(len(good), good, {}, rejected)
        for name in self._fields.names:
            if name not in self._names:
                rows.values[name] = [None] * len(good)
                continue
            starts, ends = spans[:, self._names.index(name), : len(good)]
            if name in self._fields.numbers:
                rows.numbers[name] = numbers(lines.data, starts, ends, _sum)
            if name in self._fields.not_numbers:
                rows.values[name] = strings(lines.data, starts, ends)
        return rows

    def _event(self, text: bytes) -> dict[str, Any]:
        line = LineSpans.of(Chunk(text, ""), self._event)
        spans = _match(line.data, line.starts, line.ends, line.kinds, *self._template)
        cells = strings(line.data, *spans[:, : len(self._names), 0].copy())
        event: dict[str, Any] = {}
        for name, cell in zip(self._names, cells, strict=True):
            event.setdefault(
                name, as_shown(_sum(cell)) if name in self._fields.numbers else cell or None
            )
        return event


def _parse_format(log_format: str) -> tuple[list[bytes], list[str]]:
    """The literal text around the variables, and their names."""
    parts = _VARIABLE.split(log_format)
    literals, names = [parts[0].encode()], list[str]()
    for braced, bare, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        # Nothing parts `$uri$is_args$args`, so it is one field under the first name.
        if names and not literals[-1]:
            literals[-1] = after.encode()
        else:
            names.append(braced or bare)
            literals.append(after.encode())
    return literals, names


def _content(name: str) -> int:
    if name.startswith("upstream_") or name.endswith("x_forwarded_for"):
        return _LIST
    return {"status": _STATUS, "time_local": _CLOCK}.get(name, _ANY)


def _sum(cell: str) -> float:
    """The sum of a list such as `0.004, 0.012`, which has a time for each upstream server."""
    parts = [n for n in map(to_number, re.split(", | : ", cell)) if not math.isnan(n)]
    return round(sum(parts), 9) if len(parts) > 1 else parts[0] if parts else math.nan


@kernel
def _match(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    kinds: Ints,
    literals: Bytes,
    cuts: Ints,
    contents: Ints,
    required: int,
    request: int,
) -> Ints:
    """The starts and the ends of each field in each line that fits. The others are marked.

    A variable runs up to the next literal, with no going back. Text after the last is ignored.
    """
    count = len(contents)
    spans = np.zeros((2, count + 2, len(starts)), np.int64)
    row = 0
    for line in range(len(starts)):
        if kinds[line] != GOOD:
            continue
        end = ends[line]
        fits = _stands_at(data, starts[line], end, literals, 0, cuts[1])
        at, found = starts[line] + cuts[1], 0
        while fits and found < count:
            first, last = cuts[found + 1], cuts[found + 2]
            stop = _end_of_variable(data, at, end, literals, first, last, contents[found])
            fits = stop < end or first == last or found + 1 == required < count
            if contents[found] == _STATUS:
                fits &= stop - at == 3 and _ZERO <= data[at] <= _NINE
            if found + 1 == required < count:
                stop = _find(data, at, stop, SPACE)
                fits &= stop > at
            blank = stop - at == 1 and data[at] == _DASH
            spans[0, found, row], spans[1, found, row] = at, at if blank else stop
            found += 1
            if found == required < count and not _stands_at(data, stop, end, literals, first, last):
                break
            at = stop + last - first
        if not fits:
            kinds[line] = _MISFIT
            spans[:, :, row] = 0
            continue
        if request >= 0:
            at, end = spans[0, request, row], spans[1, request, row]
            gap = _find(data, at, end, SPACE)
            if gap < end:
                stop = gap + 1
                while stop < end and data[stop] != SPACE and data[stop] != _QUESTION:
                    stop += 1
                spans[0, count, row], spans[1, count, row] = at, gap
                spans[0, count + 1, row], spans[1, count + 1, row] = gap + 1, stop
        row += 1
    return spans


@inlined
def _end_of_variable(
    data: Bytes, at: int, end: int, literals: Bytes, first: int, last: int, content: int
) -> int:
    if first == last:
        return end
    lead = literals[first]
    if content == _CLOCK:  # 10/Oct/2026:13:55:36 +0200 has a space of its own
        at = min(at + 21, end)
    at = _find(data, at, end, lead)
    while at < end:
        # Apache writes a quote as \" and a backslash as \\.
        escapes = 0
        while lead == QUOTE and at > escapes and data[at - escapes - 1] == BACKSLASH:
            escapes += 1
        within_list = content == _LIST and _parts_a_list(data, at, end)
        if (
            escapes % 2 == 0
            and not within_list
            and _stands_at(data, at, end, literals, first, last)
        ):
            break
        at = _find(data, at + 1, end, lead)
    return at


@inlined
def _parts_a_list(data: Bytes, at: int, end: int) -> bool:
    """Whether this is a space of `, ` or ` : `."""
    if data[at] != SPACE or at < 2 or at + 1 == end:
        return False
    before_colon = data[at + 1] == _COLON and at + 2 < end and data[at + 2] == SPACE
    after_colon = data[at - 1] == _COLON and data[at - 2] == SPACE
    return bool((data[at - 1] == _COMMA) | before_colon | after_colon)


@inlined
def _find(data: Bytes, at: int, end: int, byte: int) -> int:
    while at < end and data[np.uint64(at)] != byte:  # unsigned, to spare a test for negatives
        at += 1
    return at


@inlined
def _stands_at(data: Bytes, at: int, end: int, literals: Bytes, first: int, last: int) -> bool:
    while first < last and at < end and data[at] == literals[first]:
        at, first = at + 1, first + 1
    return first == last
