"""Listening sockets, and the address by which a broker is known."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator
from typing import NamedTuple

from tbus.common.sockets import listen_on_path

from ..core.settings import join_address
from ..errors import CannotStart, explain
from .certificates import Tls

LISTEN_BACKLOG = 4096


class UnixPlace(NamedTuple):
    path: str
    mode: int
    is_alone: bool  # there is no TCP port beside it


class Place(NamedTuple):
    """Where a broker listens, and how it is reached."""

    address: tuple[str, int]
    unix: UnixPlace | None
    advertised: tuple[str, int | None] | None
    neighbor: tuple[str, int] | None
    http: tuple[str, int] | None
    tls: Tls | None


def listen_on(ip: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(ip, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=LISTEN_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise CannotStart(f"cannot listen on {join_address(ip, port)}: {explain(error)}") from None


@contextlib.contextmanager
def listen_on_unix(
    path: str, mode: int | None = None, kind: int = socket.SOCK_STREAM
) -> Iterator[socket.socket]:
    """The file goes at the end, unless a successor has put its own there."""
    try:
        listener = listen_on_path(path, mode, kind)
    except OSError as error:
        raise CannotStart(f"cannot listen on {path}: {explain(error)}") from None
    with listener:
        own = os.lstat(path)
        try:
            yield listener
        finally:
            with contextlib.suppress(OSError):
                now = os.lstat(path)  # a new file may have been given the old one's number
                if os.path.samestat(own, now) and own.st_mtime_ns == now.st_mtime_ns:
                    os.unlink(path)


def address_of(listener: socket.socket) -> str:
    name = listener.getsockname()
    return name if isinstance(name, str) else join_address(*name[:2])


def own_address(listener: socket.socket, place: Place) -> str:
    """The broker's id. On a wildcard address, it is the one at which the neighbour sees us."""
    host, port = listener.getsockname()[:2]
    if place.advertised is not None:
        return join_address(place.advertised[0], place.advertised[1] or port)
    if place.neighbor is not None and ipaddress.ip_address(host).is_unspecified:
        probe = socket.socket(listener.family, socket.SOCK_DGRAM)
        with probe, contextlib.suppress(OSError, UnicodeError):
            probe.connect(place.neighbor)  # picks a route, and sends nothing
            host = probe.getsockname()[0]
    return join_address(host, port)
