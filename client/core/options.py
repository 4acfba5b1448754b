"""A client's settings. `BaseClient.__init__` explains each of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tbus.common.address import Address
from tbus.spec.protocols.retcp.constants import URL_SCHEME

from ..errors import TBusError
from ..wire_format import WireFormat
from .inbox import Message

if TYPE_CHECKING:
    from ssl import SSLContext

MAX_QUEUED_BYTES = 64 << 20
SESSION_SCHEME = f"{URL_SCHEME}://"

Token = str | Callable[[], str]


@dataclass(frozen=True, kw_only=True)
class Options:
    client_id: str
    address: Address
    fallbacks: tuple[Address, ...] = ()
    wire_format: WireFormat = field(default_factory=WireFormat)
    tls: "SSLContext | None" = None
    logging: bool = False
    bulking: bool = True
    bulk_window: bool = False
    reconnect: bool = False
    connect_retry: float = 0
    on_connection_lost: Callable[[TBusError], object] | None = None
    on_connection_restored: Callable[[Address], object] | None = None
    on_unconfirmed: Callable[[list[Message]], object] | None = None
    on_packet: Callable[[Any], object] | None = None
    follow_redirects: bool = False
    max_queued_bytes: int = MAX_QUEUED_BYTES
    max_packet: int | None = None
    shared_memory: bool = True
    error_replies: bool = False
    token: Token | None = field(default=None, repr=False)
    allow_plain_token: bool = False
    has_session: bool = False
    session_store: str | os.PathLike[str] | None = None
    session_validity: int | None = None
    handler_attempts: int | None = None

    @property
    def addresses(self) -> list[Address]:
        return [*dict.fromkeys((self.address, *self.fallbacks))]

    def __post_init__(self) -> None:
        if not (isinstance(self.client_id, str) and self.client_id):
            raise ValueError("the client id must be a str that is not empty")
        if not (isinstance(self.address.port, int) and 0 < self.address.port <= 0xFFFF):
            raise ValueError(f"the port must be from 1 to 65535, not {self.address.port!r}")
        if self.tls and any(each.is_unix for each in self.addresses):
            raise ValueError("a Unix socket has no TLS: its file's permissions guard it")
        if self.max_queued_bytes < 1:
            raise ValueError("max_queued_bytes must be above 0")
        retry, size = self.connect_retry, self.max_packet
        if isinstance(retry, bool) or not (isinstance(retry, int | float) and retry >= 0):
            raise ValueError(f"connect_retry must be seconds from 0, or math.inf, not {retry!r}")
        if size is not None and not (type(size) is int and size > 0):
            raise ValueError(f"max_packet must be a whole number of bytes from 1, not {size!r}")
        if not self.has_session and (self.session_store, self.session_validity) != (None, None):
            raise ValueError(f"session_store and session_validity need a {SESSION_SCHEME} host")
        if not self.has_session and self.handler_attempts is not None:
            raise ValueError(f"handler_attempts needs a {SESSION_SCHEME} host")
