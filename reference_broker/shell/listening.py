"""Listening sockets, and the address by which a broker is known."""

import contextlib
import ipaddress
import socket
from typing import NamedTuple

from ..core.settings import join_address
from ..errors import CannotStart, explain
from .certificates import Tls

LISTEN_BACKLOG = 4096


class Place(NamedTuple):
    """Where a broker listens, and how it is reached."""

    address: tuple[str, int]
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


def address_of(listener: socket.socket) -> str:
    return join_address(*listener.getsockname()[:2])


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
