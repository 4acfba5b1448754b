"""One HTTP request and its response, on a connection of their own. h11 does the parsing."""

import asyncio
import contextlib
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import cast

import h11

from .routes import Request, Response, plain

_MAX_HEAD_BYTES = 16 * 1024
# A peer that sends more, or sends it in more pieces, is cut off.
_MAX_BYTES = 256 * 1024
_MAX_READS = 256
_HEADERS = {
    "Connection": "close",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Exchange(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, answer: Callable[[Request], Response]) -> None:
        self.ended = asyncio.Event()
        self._answer = answer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD_BYTES - 1)
        self._bytes = self._reads = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def data_received(self, data: bytes) -> None:
        room = _MAX_HEAD_BYTES - self._bytes
        self._bytes += len(data)
        self._reads += 1
        if self._reads > _MAX_READS or self._bytes > _MAX_BYTES:
            self._transport.abort()
        elif self._http.our_state is h11.IDLE:
            # h11 limits only an unfinished head, so it must not see the end of a longer one.
            self._http.receive_data(data[:room])
            self._serve()

    def _serve(self) -> None:
        try:
            event = self._http.next_event()
        except h11.RemoteProtocolError as error:
            status = HTTPStatus(error.error_status_hint)
            return self._send(plain(status, "this port takes short, well-formed HTTP/1.1 requests"))
        if isinstance(event, h11.Request):
            if event.http_version.startswith(b"1."):
                response = self._answer(_request(event))
            else:
                response = plain(HTTPStatus.BAD_REQUEST, "this port speaks HTTP/1.1")
            self._send(response, has_body=event.method != b"HEAD")

    def _send(self, response: Response, has_body: bool = True) -> None:
        headers = {
            "Date": formatdate(usegmt=True),
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            **_HEADERS,
            **response.headers,
        }
        status, send = response.status, self._http.send
        head = h11.Response(status_code=status, reason=status.phrase, headers=[*headers.items()])
        self._transport.write(send(head) + (send(h11.Data(response.body)) if has_body else b""))
        # Closing with input unread would reset the connection, and could lose the response.
        if self._transport.can_write_eof():
            with contextlib.suppress(OSError):
                self._transport.write_eof()
        else:
            self._transport.close()


def _request(event: h11.Request) -> Request:
    values: dict[str, list[bytes]] = {}
    for name, value in event.headers:
        values.setdefault(name.decode(), []).append(value)
    headers = {name: b", ".join(each).decode("latin-1") for name, each in values.items()}
    return Request(event.method.decode(), event.target.decode().partition("?")[0], headers)
