"""This broker's own token, and the addresses that may see it."""

import ipaddress
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from tbus.codec.layered import extended_wire
from tbus.spec.textfile import read_lines

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection
from ...core.settings import split_address


class Dialing:
    """Whoever is dialed learns the token and becomes a neighbour, so hearsay is not enough."""

    def __init__(
        self, broker: Broker, token_file: Path | None, first: str | None, hosts: Iterable[str]
    ) -> None:
        """Raises ValueError with a sentence."""
        if first and token_file is None:
            raise ValueError("with --extension auth, --neighbor-ip needs --auth-token-file")
        self._context = broker.context
        self._token_file = token_file
        self._token = _read_token(token_file) if token_file else None
        self._names: set[str] = set()
        self._networks: set[ipaddress.IPv4Network | ipaddress.IPv6Network] = set()
        for host in (*hosts, *filter(None, [first])):
            self._trust(host.strip().strip("[]"))
        broker.mesh.dress_connect = self._add_token
        broker.mesh.objection_to = self._objection_to

    def _trust(self, host: str) -> None:
        try:
            self._networks.add(ipaddress.ip_network(host, strict=False))
        except ValueError:
            if not host or "/" in host or ":" in host:
                why = f"--auth-mesh-host must be a host or a network, without a port, not {host!r}"
                raise ValueError(why) from None
            self._names.add(host.casefold())

    def _objection_to(self, address: str) -> str | None:
        if self._token is None:
            return "dialing it needs --auth-token-file"
        host = _host_of(address)
        try:
            is_trusted = any(ipaddress.ip_address(host) in each for each in self._networks)
        except ValueError:
            is_trusted = False
        if is_trusted or host.casefold() in self._names:
            return None
        return "--auth-mesh-host does not name its host"

    def _add_token(self, link: Connection, packet: wire.Connect) -> wire.Packet:
        if self._token_file is None:
            return packet
        self._trust(_host_of(link.peer))  # the address of a trusted name
        try:
            self._token = _read_token(self._token_file)  # it may have been renewed
        except ValueError as error:
            self._context.log.warn("own token not renewed", why=str(error))
        connect = extended_wire(self._context.codec).Connect
        dressed: wire.Packet = connect(**asdict(packet), has_token=True, token=self._token)
        return dressed


def _host_of(address: str) -> str:
    return (split_address(address) or (address, 0))[0]


def _read_token(path: Path) -> str:
    if path.name.startswith("eyJ") and path.name.count(".") == 2:
        raise ValueError("--auth-token-file takes the name of a file, not the token itself")
    token = "".join(read_lines(path))
    if token.count(".") != 2:
        raise ValueError(f"{path} does not hold a token: a JWT is three parts joined by dots")
    return token
