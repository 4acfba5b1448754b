"""This broker's own token, and the addresses that may see it."""

import ipaddress
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tbus.codec import wire
from tbus.codec.tbus.layered import extended_wire
from tbus.common.tokens import is_loopback, read_token

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Action, Refusal
from ...core.settings import split_address

_FLAG = "--auth-token-file"
_IN_CLEAR = "the broker's token would travel in clear: add --certfile, or --allow-plain-token"


class Dialing:
    """A dialed host learns the token and becomes a neighbour, so only listed hosts are dialed."""

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        """Raises ValueError with a sentence."""
        first, name = flags.get("neighbor_ip"), flags["auth_token_file"]
        if first and not name:
            raise ValueError(f"with --extension auth, --neighbor-ip needs {_FLAG}")
        self._context = broker.context
        self._token = read_token(_FLAG, Path(name)) if name else None
        # A pipe can be read only once.
        self._token_file = Path(name) if name and Path(name).is_file() else None
        self._may_leave_machine = bool(flags.get("certfile") or flags["allow_plain_token"])
        self._names: set[str] = set()
        self._networks: set[ipaddress.IPv4Network | ipaddress.IPv6Network] = set()
        for host in (*(flags["auth_mesh_host"] or ()), *filter(None, [first])):
            self._trust(host.strip().strip("[]"))
        if self._token and not (
            self._may_leave_machine or all(it.is_loopback for it in self._networks)
        ):
            raise ValueError(_IN_CLEAR)
        broker.mesh.extend_connect = self._add_token
        broker.mesh.objection_to = self._objection_to
        broker.lifecycle.wrap("join_mesh", self._guard_joining)

    def _trust(self, host: str) -> None:
        try:
            self._networks.add(ipaddress.ip_network(host, strict=False))
        except ValueError:
            if not host or "/" in host or ":" in host:
                why = f"--auth-mesh-host must be a host or a network, without a port, not {host!r}"
                raise ValueError(why) from None
            self._names.add(_canonical(host))

    def _objection_to(self, address: str) -> str | None:
        if self._token is None:
            return f"dialing it needs {_FLAG}"
        host = _host_of(address)
        try:
            is_trusted = any(ipaddress.ip_address(host) in each for each in self._networks)
        except ValueError:
            is_trusted = False
        if is_trusted or _canonical(host) in self._names:
            return None
        return "--auth-mesh-host does not name its host"

    def _add_token(self, link: Connection, packet: wire.Connect) -> wire.Packet:
        if self._token is None or self._is_exposed(link):
            return packet
        self._trust(_host_of(link.peer))  # the address of a trusted name
        try:
            if self._token_file:  # it may have been renewed
                self._token = read_token(_FLAG, self._token_file)
        except ValueError as error:
            self._context.log.warn("own token not renewed", why=str(error))
        connect = extended_wire(self._context.codec).Connect
        extended: wire.Packet = connect(**asdict(packet), has_token=True, token=self._token)
        return extended

    def _is_exposed(self, link: Connection) -> bool:
        return not (self._may_leave_machine or is_loopback(_host_of(link.peer)))

    def _guard_joining(self, proceed: Action) -> Action:
        """Ends a link that went without the token, because its host name led off this machine."""

        def join(link: Connection, packet: wire.Connack, frame: bytes) -> Any:
            if self._is_exposed(link):
                raise Refusal(_IN_CLEAR)
            return proceed(link, packet, frame)

        return join


def _canonical(host: str) -> str:
    return host.casefold().removesuffix(".")


def _host_of(address: str) -> str:
    return (split_address(address) or (address, 0))[0]
