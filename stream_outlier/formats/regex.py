"""Any other log, read by a regular expression with named groups.

polars matches with Rust's engine, which never backtracks: no line can stall a run.
"""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import field_validator

from stream_outlier.batch import Chunk, Floats
from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import DecodedRows, Decoder, DecoderState, FormatOptions
from stream_outlier.formats.fields import Fields, lacking
from stream_outlier.formats.lines import GOOD, OTHER, LineSpans, Refusals
from stream_outlier.formats.spans import strings
from stream_outlier.formats.values import as_shown, to_number, to_numbers

if TYPE_CHECKING:
    import polars as pl

_FEW_ROWS = 200
"""Below this, Python reads the numbers in less time than a call to polars takes."""
_MISFIT = OTHER
_REFUSALS: Refusals = {_MISFIT: ("malformed", "the line does not match `pattern`")}


class RegexOptions(FormatOptions):
    """Lines that match a regular expression. Its named groups are the fields."""

    type: Literal["regex"] = "regex"
    pattern: str
    """An expression with named groups, as in `took (?P<seconds>[0-9.]+)`. It may match anywhere in
    the line, and cannot look around or refer back."""

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, given: str) -> str:
        import polars as pl

        try:
            names = _group_names(given)
        except pl.exceptions.PolarsError as error:
            reasons = [line for line in str(error).splitlines() if line.startswith("error: ")]
            reason = reasons[0].removeprefix("error: ") if reasons else str(error)
            raise ValueError(f"is not a valid expression: {reason}") from None
        if not names:
            raise ValueError("has no named group; write one as in (?P<seconds>[0-9.]+)")
        return given

    def build(self, fields: Fields) -> Decoder:
        return RegexDecoder(fields, self.pattern)


class RegexDecoder(Decoder):
    """Matches each line against the pattern, and takes its named groups."""

    def __init__(self, fields: Fields, pattern: str) -> None:
        self._fields = fields
        self._names = _group_names(pattern)
        # An empty group that always takes part shows whether a line matched.
        self._pattern = f"()(?:{pattern}(?x)\n)"
        if missing := fields.missing_among(self._names):
            raise ConfigError(f"the format's `pattern` {lacking(missing, self._names)}")

    def decode(self, chunk: Chunk, state: DecoderState) -> DecodedRows:
        lines = LineSpans.of(chunk, self._event)
        tried = lines.only(lines.kinds == GOOD)
        groups = _groups(strings(tried.data, tried.starts, tried.ends), self._pattern)
        matched = groups.to_series().is_not_null()
        lines.kinds[lines.kinds == GOOD] = np.where(matched.to_numpy(), GOOD, _MISFIT)
        good, rejected = lines.sift(_REFUSALS)
        if len(good) < len(tried):
            groups = groups.filter(matched)
        rows = DecodedRows(len(good), good, {}, rejected)
        for name in self._fields.names:
            if name not in self._names:
                rows.values[name] = [None] * len(good)
            elif name in self._fields.not_numbers or len(good) < _FEW_ROWS:
                rows.values[name] = groups.get_column(name).to_list()
            else:
                rows.numbers[name] = _numbers(groups.get_column(name))
        return rows

    def _event(self, line: bytes) -> dict[str, Any]:
        groups = _groups([line.decode()], self._pattern).row(0, named=True)
        event = {name: groups[name] for name in self._names}
        for name in event.keys() & self._fields.numbers:
            if (number := as_shown(to_number(event[name]))) is not None:
                event[name] = number
        return event


def _numbers(cells: "pl.Series") -> Floats:
    import polars as pl

    numbers = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
    if len(odd := np.isnan(numbers).nonzero()[0]):
        numbers[odd] = to_numbers(cells.gather(odd).to_list())
    return numbers


def _groups(lines: list[str], pattern: str) -> "pl.DataFrame":
    import polars as pl

    return pl.Series(lines, dtype=pl.String).str.extract_groups(pattern).struct.unnest()


def _group_names(pattern: str) -> list[str]:
    return [name for name in _groups([""], pattern).columns if not name.isdecimal()]
