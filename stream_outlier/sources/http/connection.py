"""One client's connection, within limits on its headers, its pace and the number of its peers."""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stream_outlier.model.limits import MAX_CONNECTIONS, MAX_HEADER_BYTES

HEADER_SECONDS = 10.0
TRANSFER_SECONDS = 60.0
"""For a body to arrive, even one that was refused, and for a reply to be read."""
IDLE_SECONDS = 120
"""Longer than the pools of most clients keep a connection, so that they close first."""


class LimitedConnection(HttpToolsProtocol):
    """uvicorn's protocol, which by itself takes any header and waits for it without end.

    A subclass for each port sets `peers`.
    """

    peers: "dict[LimitedConnection, None]"
    """The port's connections, with the one that has been quiet for longest first."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._transport: asyncio.Transport = transport
        self._header_bytes = self._unanswered = 0
        self._receiving = self._unread = False
        self._deadline: asyncio.TimerHandle | None = None
        self._allow(HEADER_SECONDS)
        if len(self.peers) >= MAX_CONNECTIONS:
            # Refusing the newcomer would let idle connections lock everybody else out.
            quietest = next((peer for peer in self.peers if not peer._waits_for_us), None)
            if quietest is None:
                self._refuse(503, "too many requests are waiting; send it again in a moment")
                return
            quietest._hang_up()
        self.peers[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._allow(None)
        self.peers.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.peers[self] = self.peers.pop(self, None)
        # The parser gathers a header in silence, so it is given no more than the limit at a time.
        while data and not self._transport.is_closing():
            room = MAX_HEADER_BYTES - self._header_bytes
            part, data = data[:room], data[room:]
            self._header_bytes += len(part)
            super().data_received(part)
            if self._header_bytes >= MAX_HEADER_BYTES:
                self._refuse(431, f"the headers are over {MAX_HEADER_BYTES:,} bytes")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._allow(HEADER_SECONDS)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._allow(TRANSFER_SECONDS)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._header_bytes, self._receiving = 0, False
        self._unanswered += 1
        self._rest()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        self._rest()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread = True
        self._rest()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread = False
        self._rest()

    @property
    def _waits_for_us(self) -> bool:
        return self._unanswered > 0 and not self._unread

    def _rest(self) -> None:
        """Set the deadline that holds between requests."""
        if self._unread:
            self._allow(TRANSFER_SECONDS)
        elif not self._receiving:
            self._allow(None if self._waits_for_us else IDLE_SECONDS)

    def _allow(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        if seconds is not None:
            self._deadline = asyncio.get_running_loop().call_later(seconds, self._hang_up)

    def _hang_up(self) -> None:
        self.peers.pop(self, None)
        self._transport.abort()

    def _refuse(self, status: int, cause: str) -> None:
        body = msgspec.json.encode({"error": cause}) + b"\n"
        self._transport.write(
            b"HTTP/1.1 %d %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%s"
            % (status, HTTPStatus(status).phrase.encode(), len(body), body)
        )
        self._transport.close()
