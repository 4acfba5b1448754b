"""A node's options and limits, and where it finds its directory."""

import math
import os
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tbus.common.address import Address, parse
from tbus.common.sockets import UNIX_PREFIX
from tbus.common.textfile import read_lines
from tbus.spec.protocols.direct.constants import DEFAULT_PORT, URL_SCHEME
from tbus.spec.protocols.direct.topics import is_identifier

from ...errors import Disconnected

VARIABLE = "TBUS_DIRECTORY"
RELAY = "relay"

TICK_SECONDS = 0.1  # how often a node looks at its deadlines, and tries again
CONNECT_SECONDS = 3
MAX_ROUTES = 10_000
MAX_PEERS = 1_000  # connections, in each direction
MAX_STREAMS = 8  # connections to one node for requests with many replies
MAX_SUBSCRIPTIONS = 200_000
MAX_IN_BYTES = 4 << 20  # unhandled, for each subscription, and unread, for each request

Endpoint = Address | str  # or the path of a Unix socket


@dataclass(frozen=True)
class Settings:
    directory: Endpoint
    self_id: str
    timeout: float
    tcp: Address | None  # where it listens; port 0 takes a free one
    unix_path: str | None
    asks_for_relay: bool
    max_requests: int
    max_out_bytes: int

    @property
    def listens(self) -> bool:
        return bool(self.tcp or self.unix_path or self.asks_for_relay)


def settings_of(
    directory: str | None,
    self_id: str | None,
    timeout: float,
    listen: bool | str | Sequence[str],
    max_requests: int,
    max_out_bytes: int,
) -> Settings:
    """Raises ValueError with a sentence."""
    if self_id is not None and not is_identifier(self_id):
        raise ValueError(f"the id {self_id!r} must be up to 255 letters, digits and _")
    if min(max_requests, max_out_bytes) < 1:
        raise ValueError("max_requests and max_out_bytes must be at least 1")
    if isinstance(listen, bool):
        listen = ["127.0.0.1"] * listen
    places = [listen] if isinstance(listen, str) else [*listen]
    endpoints = [_endpoint(each, 0) for each in places if each != RELAY]
    tcp = [each for each in endpoints if isinstance(each, Address)]
    paths = [each for each in endpoints if isinstance(each, str)]
    if len(tcp) > 1 or len(paths) > 1 or (RELAY in places and endpoints):
        raise ValueError(f"listen takes one TCP address, one {UNIX_PREFIX}PATH, both, or {RELAY!r}")
    return Settings(
        directory=_endpoint(directory or _configured(), DEFAULT_PORT),
        self_id=self_id or f"node_{secrets.token_hex(6)}",
        timeout=checked_seconds(timeout),
        tcp=next(iter(tcp), None),
        unix_path=next(iter(paths), None),
        asks_for_relay=RELAY in places,
        max_requests=max_requests,
        max_out_bytes=max_out_bytes,
    )


def checked_seconds(seconds: float) -> float:
    if not 0 < seconds <= math.inf:
        raise ValueError(f"a timeout is a number of seconds above 0, or math.inf, not {seconds!r}")
    return seconds


def _configured() -> str:
    if address := os.environ.get(VARIABLE, "").strip():
        return address
    path = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "tbus/directory").expanduser()
    lines = read_lines(path) if path.exists() else []
    return next((line for line in lines if line and not line.startswith("#")), "127.0.0.1")


def _endpoint(text: str, default_port: int) -> Endpoint:
    if (text := text.strip()).startswith((UNIX_PREFIX, "/")):
        return os.path.abspath(os.path.expanduser(text.removeprefix(UNIX_PREFIX)))
    if not default_port:
        text = text.removesuffix(":0") if text.count(":") == 1 or "]" in text else text
    return parse(text, f"{URL_SCHEME}://", default_port)


def resolved(endpoint: Endpoint) -> list[Endpoint]:
    """With IP addresses for a name, IPv4 first. This blocks."""
    if isinstance(endpoint, str):
        return [endpoint]
    try:
        found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Disconnected(f"the host name {endpoint.host!r} is unknown") from None
    found.sort(key=lambda each: each[0] != socket.AF_INET)
    return [Address(str(each[4][0]), endpoint.port) for each in found]
