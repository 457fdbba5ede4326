"""Prometheus's query API, and its samples as events."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import urlencode

import msgspec

from stream_outlier.clients.http import DeliveryError, Endpoint
from stream_outlier.limits import MAX_KEY_CHARACTERS

_NO_READING = ("NaN", "+Inf", "-Inf")


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _Matrix(msgspec.Struct):
    result: list[Series]


class _Reply(msgspec.Struct):
    data: _Matrix


class QueryError(Exception):
    """Prometheus's own words on a query. `hopeless` is for one that it cannot even parse."""

    def __init__(self, cause: str, *, hopeless: bool = False) -> None:
        super().__init__(cause[:500])
        self.hopeless = hopeless


class Api(Endpoint):
    """Times are in milliseconds. An outage raises DeliveryError."""

    def now(self) -> int:
        """By its own clock. Were ours ahead, it would answer for the future with old samples."""
        try:
            return int(
                msgspec.json.decode(self._ask("query", query="time()"))["data"]["result"][0] * 1e3
            )
        except (msgspec.DecodeError, LookupError, TypeError, QueryError):
            raise DeliveryError("the reply is not that of Prometheus; check `url`") from None

    def samples(self, query: str, start: int, end: int, step: int) -> list[Series]:
        reply = self._ask(
            "query_range", query=query, start=start / 1e3, end=end / 1e3, step=f"{step}ms"
        )
        try:
            return msgspec.json.decode(reply, type=_Reply).data.result
        except msgspec.DecodeError:  # An endpoint cuts a reply short at its limit.
            raise QueryError("the reply is too large; narrow the query, or sum it") from None

    def _ask(self, path: str, **parameters: object) -> bytes:
        self._client.event_hooks = {"response": [_raise_complaint]}
        return self.get(f"/api/v1/{path}?{urlencode(parameters)}")


def _raise_complaint(response: Any) -> None:
    if response.status_code in (400, 422):
        with suppress(msgspec.DecodeError, LookupError, TypeError):
            reply = msgspec.json.decode(response.read())
            raise QueryError(reply["error"], hopeless=reply["errorType"] == "bad_data")


def as_events(matrix: list[Series]) -> list[bytes]:
    """One line of JSON for each sample, oldest first."""
    by_time = defaultdict(list)
    for series in matrix:
        labels = {
            name: text for name, text in series.metric.items() if name not in ("time", "value")
        }
        head = msgspec.json.encode(labels | {"series": _name(series.metric)})[:-1]
        for time, value in series.values:
            if value not in _NO_READING:  # Such as a ratio when there was no traffic.
                by_time[time].append(b'%s,"time":%.3f,"value":%s}\n' % (head, time, value.encode()))
    return list(chain.from_iterable(by_time[time] for time in sorted(by_time)))


def _name(labels: dict[str, str]) -> str:
    """As PromQL writes it, so that it can be pasted into a query."""
    pairs = ",".join(
        f"{name}={msgspec.json.encode(text).decode()}"
        for name, text in sorted(labels.items())
        if name != "__name__"
    )
    name = labels.get("__name__", "") + (f"{{{pairs}}}" if pairs else "") or "{}"
    if len(name) <= MAX_KEY_CHARACTERS:
        return name
    return f"{name[: MAX_KEY_CHARACTERS - 19]}...{hashlib.sha256(name.encode()).hexdigest()[:16]}"
