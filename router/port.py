"""All that a port needs. A package names its subclass of `Port` in the entry point group
`tbus.router.ports`, under the scheme of its URLs.
"""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol
from urllib.parse import SplitResult, unquote

from msgspec import Struct

from tbus.common.text import printable

from .binding import Binding, Message, Wrap, decode, encode, unwrapped
from .credentials import Secret, Tls
from .event import Event
from .tables import BadSetting, under

__all__ = [
    "Ack",
    "BadSetting",
    "Binding",
    "Context",
    "Event",
    "Inlet",
    "Link",
    "Message",
    "NetworkPort",
    "NetworkSettings",
    "Outcome",
    "Port",
    "Rejected",
    "RetryAfter",
    "Role",
    "Secret",
    "Settings",
]

Role = Literal["source", "destination"]


class Rejected(Exception):
    """A destination will never take this event. Any other exception is taken to be passing."""


class RetryAfter(Exception):
    """A destination wants nothing at all for a while."""

    def __init__(self, why: str, seconds: float) -> None:
        super().__init__(why)
        self.seconds = seconds


class Outcome(Enum):
    """What became of a message. In each case, its source may now forget it."""

    DELIVERED = "delivered"
    UNROUTED = "unrouted"
    DEAD_LETTERED = "dead_lettered"
    INVALID = "invalid"  # and dead-lettered


Ack = Callable[[Outcome], object]


class Link(Protocol):
    """The kernel, as a port sees it."""

    def up(self) -> None:
        """The port is connected and ready."""

    def down(self, why: str) -> None:
        """For a port that connects again by itself. Any other raises."""

    def stop_router(self) -> None:
        """As SIGTERM does."""


class Inlet(Link, Protocol):
    """The kernel, as a source sees it."""

    @property
    def max_pending(self) -> int: ...

    @property
    def free(self) -> int:
        """How many more messages the source may hand over now."""

    async def room(self) -> None:
        """Return once `free` is above 0."""

    def take(self, message: Message, ack: Ack | None) -> None:
        """Route it, and call `ack` if that ends safely. None says that it will not come again."""


class Settings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The keys of a port's table. A subclass adds its own."""

    url: str | Secret
    delivery: Literal["at-least-once", "best-effort"] = "at-least-once"
    mode: Literal["structured", "binary"] | None = None
    wrap: Wrap | None = None
    unwrap: bool = False


@dataclass(frozen=True)
class Context:
    name: str
    url: SplitResult
    folder: Path  # of the configuration file, where relative paths begin
    identity: str  # the same after a restart, and no other port's or router's


class Port:
    """A source implements `receive`. A destination implements `send`, and perhaps `connect`.

    The kernel runs `receive` and `connect` in tasks of their own, starts each again after a pause
    if it raises, and cancels it to close the port. The constructor opens nothing.
    """

    SETTINGS: ClassVar[type[Settings]] = Settings
    binding: Binding | None = None  # None for a transport without binary mode
    window = 256  # how many calls of `send` may be under way

    def __init__(self, settings: Any, context: Context) -> None:
        """Raises BadSetting."""
        self.settings, self.context = settings, context
        self.name, self.url = context.name, context.url
        self.is_best_effort = settings.delivery == "best-effort"
        self.secrets: list[str] = []  # which `explain` hides
        self.files: list[bytes] = []  # a reload that finds other contents opens the port anew

    def check(self, role: Role) -> None:
        """Raise BadSetting if the port cannot have this role."""
        method = "receive" if role == "source" else "send"
        if getattr(type(self), method) is getattr(Port, method):
            raise BadSetting(f"such a port cannot be a {role}", "url")

    def confirms(self, role: Role) -> bool:
        """Whether it can keep an event until `ack`, or know that a sent one has been taken."""
        return True

    def feeds(self, source: "Port") -> bool:
        """Whether `source`, a port of the same class, receives what this one sends."""
        return False

    def claim(self) -> object:
        """What no other source can have at the same time, such as a session or an address."""
        return None

    def details(self) -> Mapping[str, object]:
        """More for /health to show."""
        return {}

    async def receive(self, inlet: Inlet) -> None:
        """Connect, call `inlet.up`, and hand over messages while there is room."""
        raise NotImplementedError

    async def connect(self, link: Link) -> None:
        """Connect, call `link.up`, and stay until the connection is lost."""
        link.up()
        await asyncio.Future()

    async def send(self, event: Event) -> None:
        """Return only once the destination has confirmed the event."""
        raise NotImplementedError

    def decode(self, message: Message) -> Event:
        return decode(message, self.binding, self.settings.wrap)

    def encode(self, event: Event) -> Message:
        if self.settings.unwrap:
            return unwrapped(event)
        return encode(event, self.binding, self.settings.mode)

    def secret(self, key: str) -> str | None:
        """The value of a setting that may be a Secret."""
        value: str | Secret | None = getattr(self.settings, key)
        if isinstance(value, Secret):
            with under(key):
                value = value.read(self.context.folder)
            self.secrets.append(value)
        return value

    def explain(self, error: BaseException) -> str:
        """An error as a log, a dead letter or /health may show it."""
        text = str(error) or type(error).__name__
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return printable(text, 400)

    def is_like(self, other: "Port") -> bool:
        shared = ("settings", "context", "secrets", "files")
        return all(getattr(self, name) == getattr(other, name) for name in shared)


class NetworkSettings(Settings, kw_only=True, frozen=True):
    tls: bool | Tls = False


class NetworkPort(Port):
    """A port whose URL names a host. TLS is on with the key `tls`, or with `TLS_SCHEME`."""

    DEFAULT_PORTS: ClassVar[Mapping[str, int]]  # by scheme
    TLS_SCHEME: ClassVar[str | None] = None
    HAS_PATH: ClassVar[bool] = False

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        self.locate()
        self.tls_files = settings.tls if isinstance(settings.tls, Tls) else Tls()
        self.tls = None
        if settings.tls is not False or self.url.scheme == self.TLS_SCHEME:
            self.tls = self.tls_files.for_client(context.folder)
            self.files += [
                path.read_bytes() for path in self.tls_files.files(context.folder) if path
            ]

    def locate(self) -> None:
        """Set `host` and `port` from the URL."""
        url = self.url
        try:
            self.host, self.port = url.hostname or "", url.port or self.DEFAULT_PORTS[url.scheme]
            self.host.encode("idna")
        except ValueError:
            self.host = ""
        if not self.host or url.port == 0 or url.fragment or " " in self.host:
            raise BadSetting(f"write {url.scheme}://host:port", "url")
        if not self.HAS_PATH and (url.path.strip("/") or url.query):
            raise BadSetting(f"write {url.scheme}://host:port, with nothing behind it", "url")

    def login(self) -> tuple[str | None, str | None]:
        """The settings `username` and `password`, or else those of the URL."""
        name, password = self.url.username, self.url.password
        if password:
            self.secrets += [password, unquote(password)]
        return (
            self.secret("username") or (name and unquote(name)),
            self.secret("password") or (password and unquote(password)),
        )

    def has_server_of(self, other: "NetworkPort") -> bool:
        return self.port == other.port and not self._addresses.isdisjoint(other._addresses)

    @cached_property
    def _addresses(self) -> set[str]:
        if self.host.startswith("/"):  # a Unix socket
            return {os.path.realpath(self.host)}
        names = {self.host.rstrip(".")}
        try:
            found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
        except OSError:
            return names
        for *_, (text, *_) in found:
            address = ipaddress.ip_address(text)
            address = getattr(address, "ipv4_mapped", None) or address
            is_here = address.is_unspecified or str(address) in ("127.0.0.1", "::1")
            names.add("localhost" if is_here else str(address))
        return names
