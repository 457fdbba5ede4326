"""Turns the chunks of any number of streams into tables, whatever their format."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_outlier.batch import Chunk, Floats, Ints, Origin, Reason, Rejection, Table
from stream_outlier.formats.base import NO_CHUNK, Decoder, DecoderState, FormatOptions, Rows
from stream_outlier.formats.fields import Fields, lacking, quoted
from stream_outlier.formats.timestamps.reader import TimeReader
from stream_outlier.formats.values import flatten, packed_numbers, reach, to_texts

log = logging.getLogger(__name__)

_BY_EXTENSION = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".logfmt": "logfmt"}


def type_by_extension(name: str) -> str | None:
    """The format that a file's name tells, also where it is rotated or gzipped: `a.csv.1.gz`."""
    for suffix in reversed(PurePath(name.lower()).suffixes):
        extension = suffix.partition("-")[0]
        if extension in (".jsonl", ".ndjson", ".json"):
            return "jsonl"
        if extension in _BY_EXTENSION:
            return _BY_EXTENSION[extension]
    return None


def format_of(name: str, format: FormatOptions | None) -> FormatOptions:
    """The format given, or else the one that the name tells, or else JSONL."""
    return format or FormatOptions.model_validate(type_by_extension(name) or "jsonl")


def whole_file_pieces(path: Path, format: FormatOptions | None) -> Iterator[bytes] | None:
    """The data of a file's chunks, or None where the file is to be read as lines."""
    return format_of(str(path), format).pieces(path)


class ChunkReader:
    """Decodes chunks, and keeps what each stream needs between them, such as a CSV's header."""

    def __init__(self, fields: Fields, format: FormatOptions | None = None) -> None:
        self._fields = fields
        self._format = format
        self._decoders: dict[str, Decoder] = {}
        self._times = TimeReader(fields.time) if fields.time else None
        self._streams: dict[str, DecoderState] = {}
        self._latest: DecoderState = {}
        """The memory of the stream last read, even if it has ended."""
        self._unseen = fields.missing_among(())
        self._numberless = dict(enumerate(fields.numbers))
        self._seen: dict[str, None] = {}
        self._complaint: str | None = None

    def decode(self, chunk: Chunk) -> Table:
        stream = chunk.stream or chunk.name
        if chunk.first_line == 1 or stream not in self._streams:
            self._streams[stream] = self._new_memory(chunk.name)
        memory = self._latest = self._streams[stream]
        if chunk.last:
            del self._streams[stream]
        decoder = self._decoder(memory)
        rows = decoder.decode(chunk, memory)
        self._complain(decoder.complaint(memory), chunk, memory)
        return self._table(rows, memory, chunk)

    def decode_records(self, records: Iterable[Mapping[str, Any]]) -> Table:
        """Read dicts as if each were a line of JSON."""
        held = [record if isinstance(record, dict) else dict(record) for record in records]
        values = {name: reach(held, name) for name in self._fields.names}
        self._latest.setdefault("times", {})
        return self._table(Rows(len(held), _Records(held), values), self._latest, NO_CHUNK)

    def preamble(self, chunk: Chunk) -> bytes:
        """What must stand above the rejected rows of a decoded chunk, for them to be read again."""
        memory = self._streams.get(chunk.stream or chunk.name, self._latest)
        return self._decoder(memory).preamble(memory) if "type" in memory else b""

    def missing_fields(self) -> str | None:
        """A message that names the wanted fields which no row has had so far."""
        if self._unseen and self._seen:
            return f"the input {lacking(self._unseen, self._seen)}"
        return self._complaint if self._unseen else None

    def dump(self) -> Any:
        return copy.deepcopy({"streams": self._streams, "times": self._latest.get("times", {})})

    def load(self, saved: Any) -> None:
        saved = copy.deepcopy(saved)
        self._streams, self._latest = saved["streams"], {"times": saved["times"]}
        if self._format:
            for memory in self._streams.values():
                memory["type"] = self._format.type

    def _new_memory(self, name: str) -> DecoderState:
        kind = self._format.type if self._format else type_by_extension(name) or "jsonl"
        return {"type": kind, "times": TimeReader.inherit(self._latest.get("times", {}))}

    def _decoder(self, memory: DecoderState) -> Decoder:
        if (kind := memory["type"]) not in self._decoders:
            options = self._format or FormatOptions.model_validate(kind)
            self._decoders[kind] = options.build(self._fields)
        return self._decoders[kind]

    def _complain(self, complaint: str | None, chunk: Chunk, memory: DecoderState) -> None:
        """A live stream may hold its rows for long. `missing_fields` tells only of the first."""
        if complaint and chunk.arrived is not None and not chunk.last and "told" not in memory:
            memory["told"] = True
            if self._complaint or not self._unseen:
                log.warning("%s: so far, %s", chunk.name, complaint)
        self._complaint = complaint

    def _table(self, rows: Rows, memory: DecoderState, chunk: Chunk) -> Table:
        if self._unseen and rows.size:
            self._note_fields(rows)
        names, read = self._fields.numbers, rows.numbers
        columns: list[Any] = [
            read[n] if n in read else packed_numbers(rows.values[n]) for n in names
        ]
        block = np.frombuffer(bytearray().join(columns)).reshape(len(names), rows.size)
        block[np.isinf(block)] = np.nan
        if self._numberless and rows.size:
            self._warn_of_unread_numbers(block, rows.origin)
        texts = {name: to_texts(rows.values[name]) for name in self._fields.texts}
        times: Ints | None
        untimed: dict[int, str] = {}
        if self._times:
            times, untimed = self._times.read(rows.values, memory["times"], chunk)
            if untimed and self._fields.timeless:
                exempt = (texts[self._fields.timeless].codes >= 0) & np.isnan(block).all(axis=0)
                untimed = {row: cause for row, cause in untimed.items() if not exempt[row]}
        else:
            times = None if chunk.arrived is None else np.full(rows.size, chunk.arrived)
        numbers = dict(zip(names, block, strict=True))
        table = Table(rows.size, numbers, texts, times, rows.origin, rows.rejected)
        if unfit := rows.faults.keys() | untimed.keys():
            table = table.take(np.delete(np.arange(rows.size), list(unfit)))
            table.rejected.extend(rows.rejected)
            table.rejected.extend(
                rows.origin.reject(row, "malformed", rows.faults[row])
                if row in rows.faults
                else rows.origin.reject(row, "time", untimed[row])
                for row in unfit
            )
        table.rejected.sort(key=attrgetter("number"))
        return table

    def _warn_of_unread_numbers(self, block: Floats, origin: Origin) -> None:
        """A field of values such as `20 kg` would otherwise be blank throughout, unnoticed."""
        event = dict(flatten(origin.event(0)))
        for place, name in list(self._numberless.items()):
            value = event.get(name)
            if np.isnan(block[place]).all():
                if not (isinstance(value, str) and any(map(str.isdecimal, value))):
                    continue
                log.warning("%s is %s, which is no number and counts as blank", name, quoted(value))
            del self._numberless[place]

    def _note_fields(self, rows: Rows) -> None:
        if len(self._seen) < 1_000:
            self._seen |= dict.fromkeys(name for name, _ in flatten(rows.origin.event(0)))
        self._unseen = [
            name
            for name in self._unseen
            if name not in self._seen
            and name not in rows.numbers
            and all(value in (None, "") for value in rows.values[name])
        ]


class _Records(NamedTuple):
    records: list[dict[str, Any]]

    def event(self, row: int) -> dict[str, Any]:
        return self.records[row]

    def reject(self, row: int, reason: Reason, cause: str) -> Rejection:
        raw = msgspec.json.encode(self.records[row], enc_hook=str)
        return Rejection(reason, "records", cause, raw, row + 1)
