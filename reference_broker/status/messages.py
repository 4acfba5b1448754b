"""HTTP/1.1 requests and responses, as far as GET and HEAD need them. No I/O."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import formatdate
from http import HTTPStatus

_LONGEST_HEAD = 16 * 1024
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_REQUEST_LINE = re.compile(rf"({_TOKEN}) (/[!-~]*) HTTP/1\.([01])")
_HEADER = re.compile(rf"({_TOKEN}):([\t -~\x80-\xff]*)")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]*)?")
_NEVER_REPEATED = ("host", "authorization")


class BadRequest(Exception):
    def __init__(self, why: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(why)
        self.status = status


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str]  # by lower-cased name

    def names_a_domain(self) -> bool:
        """Whether Host is a name that a stranger's DNS could point at this machine."""
        parts = _HOST.fullmatch(self.headers.get("host", "localhost"))
        host = (parts[1] or parts[2]) if parts else ""
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return host.lower() != "localhost"
        return False


@dataclass(frozen=True, slots=True)
class Response:
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)

    def head(self) -> bytes:
        headers = {
            "Date": formatdate(usegmt=True),
            "Content-Type": self.content_type,
            "Content-Length": len(self.body),
            "Connection": "close",
            "Cache-Control": "no-store",
            "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            **self.headers,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\n{lines}\r\n".encode()


def plain(status: HTTPStatus, text: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(status, f"{text}\n".encode(), headers=headers or {})


def parse_request(received: bytes | bytearray) -> Request | None:
    """The request that these bytes start with, or None if more of it is to come."""
    if not received[:1].isalpha():
        raise BadRequest("this port speaks HTTP")
    end = received.find(b"\r\n\r\n", 0, _LONGEST_HEAD)
    if end < 0:
        if len(received) >= _LONGEST_HEAD:
            raise BadRequest("the request is too long", HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        if b"\n\n" in received:
            raise BadRequest("lines must end with CR LF")
        return None
    first, *lines = received[:end].decode("latin-1").split("\r\n")
    if not (start := _REQUEST_LINE.fullmatch(first)):
        raise BadRequest("the request line is malformed")
    method, target, minor_version = start.groups()
    headers = _parse_headers(lines)
    if minor_version == "1" and "host" not in headers:
        raise BadRequest("the Host header is missing")
    return Request(method, target.partition("?")[0], headers)


def _parse_headers(lines: list[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        if not (header := _HEADER.fullmatch(line)):
            raise BadRequest("a header is malformed")
        name, value = header[1].lower(), header[2].strip(" \t")
        if name in headers and name in _NEVER_REPEATED:
            raise BadRequest(f"the {name} header is repeated")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
