"""What a pipeline asks of its input."""

import zoneinfo
from dataclasses import dataclass

from pydantic import field_validator

from stream_outlier.errors import suggestion
from stream_outlier.options import Options


class TimeOptions(Options):
    """Where an event's time stands, and how to read it."""

    shorthand = "field"

    field: str
    """The field that holds each event's time."""
    format: str | None = None
    """A strftime pattern such as `%d/%m/%Y %H:%M`, or the unit of an epoch time: `s`, `ms`, `us`
    or `ns`. Epoch times, ISO 8601 and other unambiguous spellings are read without it."""
    zone: str = "UTC"
    """The zone of times that state no offset, such as `Europe/Berlin`."""

    @field_validator("format")
    @classmethod
    def _check_format(cls, given: str | None) -> str | None:
        if given is None or given in ("s", "ms", "us", "ns") or "%" in given:
            return given
        raise ValueError("write a strftime pattern such as %d/%m/%Y %H:%M, or s, ms, us or ns")

    @field_validator("zone")
    @classmethod
    def _check_zone(cls, given: str) -> str:
        try:
            zoneinfo.ZoneInfo(given)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            hint = suggestion(given, zoneinfo.available_timezones())
            hint = hint if hint.startswith("did") else "write it as in Europe/Berlin"
            raise ValueError(f"unknown zone {given!r}; {hint}") from None
        return given


@dataclass(frozen=True, slots=True)
class Fields:
    """The fields to read. One name may stand among both the numbers and the texts."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    time: TimeOptions | None
    optional: frozenset[str] = frozenset()
    """Fields that the input may lack altogether, such as a label."""

    @property
    def names(self) -> tuple[str, ...]:
        """Every wanted field, once."""
        time = (self.time.field,) if self.time else ()
        return tuple(dict.fromkeys((*self.numbers, *self.texts, *time)))
