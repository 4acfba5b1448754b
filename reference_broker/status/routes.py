"""Which request gets which response."""

import ipaddress
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol

from . import metrics, page
from .snapshot import Json

Admit = Callable[[Mapping[str, str]], bool]

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]*)?")
_FRESH_SECONDS = 0.25
_REUSE_FACTOR = 10  # a response is reused for at least this many times what it took to make


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str]  # by lower-cased name


@dataclass(frozen=True, slots=True)
class Response:
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


def plain(status: HTTPStatus, text: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(status, f"{text}\n".encode(), headers=headers or {})


class TakeSnapshot(Protocol):
    def __call__(self, *, by_rate: bool = True) -> Json: ...


class _Cached:
    def __init__(self, make: Callable[[], Response]) -> None:
        self._make = make
        self._stale_at = -math.inf
        self._response: Response | None = None

    def __call__(self) -> Response:
        started = time.monotonic()
        if self._response is None or started >= self._stale_at:
            self._response = self._make()
            done = time.monotonic()
            self._stale_at = done + max(_FRESH_SECONDS, _REUSE_FACTOR * (done - started))
        return self._response


class Routes:
    def __init__(self, take_snapshot: TakeSnapshot, admit: Admit | None) -> None:
        self._take_snapshot = take_snapshot
        self._admit = admit
        self._metrics = metrics.Metrics()
        as_json = _Cached(self._as_json)
        self._guarded: dict[str, Callable[[], Response]] = {
            "/": _page,
            "/status": as_json,
            "/status.json": as_json,
            "/metrics": _Cached(self._as_metrics),
        }

    def answer(self, request: Request, on_loopback: bool) -> Response:
        if on_loopback and _is_domain(request.headers.get("host", "localhost")):  # DNS rebinding
            return plain(HTTPStatus.FORBIDDEN, "ask for localhost or an IP address")
        if request.method not in ("GET", "HEAD"):
            return plain(HTTPStatus.METHOD_NOT_ALLOWED, "use GET or HEAD", {"Allow": "GET, HEAD"})
        if "transfer-encoding" in request.headers or (
            request.headers.get("content-length", "0") != "0"
        ):
            return plain(HTTPStatus.BAD_REQUEST, "a request must have no body")
        if request.path in ("/health", "/healthz"):
            return plain(HTTPStatus.OK, "ok")
        if self._admit is not None and not self._admit(request.headers):
            challenge = {"WWW-Authenticate": 'Basic realm="tbus"'}
            return plain(HTTPStatus.UNAUTHORIZED, "credentials are missing or wrong", challenge)
        if request.path not in self._guarded:
            return plain(HTTPStatus.NOT_FOUND, "try /, /status.json, /metrics or /health")
        return self._guarded[request.path]()

    def _as_json(self) -> Response:
        text = json.dumps(self._take_snapshot(), separators=(",", ":"))
        return Response(HTTPStatus.OK, f"{text}\n".encode(), "application/json")

    def _as_metrics(self) -> Response:
        # By totals, so that a topic's series does not come and go with its traffic.
        body = self._metrics.render(self._take_snapshot(by_rate=False))
        return Response(HTTPStatus.OK, body, metrics.CONTENT_TYPE)


def _is_domain(host_header: str) -> bool:
    """Whether it is a name that someone else's DNS could point at this machine."""
    parts = _HOST.fullmatch(host_header)
    host = (parts[1] or parts[2]) if parts else ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host.lower() != "localhost"
    return False


def _page() -> Response:
    policy = {"Content-Security-Policy": page.POLICY}
    return Response(HTTPStatus.OK, page.HTML.encode(), "text/html; charset=utf-8", policy)
