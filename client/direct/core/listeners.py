"""The sockets on which other nodes connect to this one."""

import os
import socket
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from tbus.codec import direct as wire
from tbus.codec.direct_stream import address
from tbus.common.address import Address
from tbus.common.sockets import listen_on_path

from ...errors import Disconnected
from .inbox import Inbox
from .link import Reactor, explain
from .settings import MAX_PEERS, Endpoint, Settings


class Listeners:
    def __init__(self, reactor: Reactor, inbox: Inbox, settings: Settings) -> None:
        self._reactor, self._inbox, self._settings = reactor, inbox, settings
        self.sockets: list[socket.socket] = []
        self._resting: list[socket.socket] = []  # until there are descriptors again
        self.tcp: Address | None = None

    def open(self) -> None:
        places: tuple[Endpoint | None, ...] = self._settings.tcp, self._settings.unix_path
        for place in filter(None, places):
            try:
                if isinstance(place, str):
                    listener = listen_on_path(place)
                else:
                    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
                    listener = socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
                    self.tcp = Address(*listener.getsockname()[:2])
            except OSError as error:
                raise Disconnected(f"cannot listen on {place}: {explain(error)}") from None
            listener.setblocking(False)
            self.sockets.append(listener)
            self._resting.append(listener)
        self.tick()

    def announcement(self, to_directory: socket.socket) -> wire.Listen:
        own = address(None)
        if to_directory.family != socket.AF_UNIX:
            host, port = to_directory.getsockname()[:2]
            own = address(ip_address(host), port)
        has_port = bool(self.tcp or self._settings.asks_for_relay)
        is_ipv6 = bool(self.tcp and ":" in self.tcp.host)
        return wire.Listen(
            ipv4=has_port and not is_ipv6,
            ipv6=is_ipv6,
            tcp=has_port,
            unix=self._settings.unix_path is not None,
            port=(self.tcp.port if self.tcp else 0) if has_port else None,
            self_address=own if has_port else None,
            unix_path=self._settings.unix_path,
        )

    def _accept(self, listener: socket.socket) -> None:
        while listener in self.sockets and listener not in self._resting:
            try:
                sock, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                self._reactor.remove_reader(listener.fileno())
                return self._resting.append(listener)
            link = self._inbox.new_link()
            link.adopt(sock)
            if len(self._inbox.links) > MAX_PEERS:
                link.refuse(f"this node takes {MAX_PEERS:,} connections")

    def tick(self) -> None:
        while self._resting:
            listener = self._resting.pop()
            self._reactor.add_reader(listener.fileno(), partial(self._accept, listener))

    def close(self) -> None:
        """Those who have connected already are still served."""
        for listener in [*self.sockets]:
            self._accept(listener)
            self.sockets.remove(listener)
            self._reactor.remove_reader(listener.fileno())
            if listener.family == socket.AF_UNIX:
                with suppress(FileNotFoundError):
                    os.unlink(listener.getsockname())
            listener.close()
        self._resting.clear()
