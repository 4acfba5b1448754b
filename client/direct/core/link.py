"""One non-blocking connection: whole messages in, and a queue of bytes out."""

import errno
import math
import os
import select
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from ipaddress import ip_address
from itertools import islice
from socket import AF_INET, AF_INET6, AF_UNIX, SO_ERROR, SOL_SOCKET, socket
from time import monotonic
from typing import Any, NamedTuple, Protocol

from tbus.codec import direct as wire
from tbus.codec.direct_stream import Stream, ips_of
from tbus.codec.runtime import MalformedPacket
from tbus.common.address import Address
from tbus.common.sockets import in_transit, tune
from tbus.common.text import printable
from tbus.spec.protocols.direct.constants import FAREWELL

from .settings import CONNECT_SECONDS, Endpoint
from .waiting import OVERHEAD, Budget

_READ_BYTES = 64 << 10
_MOST_BUFFERS = 512  # in one system call


class Reactor(Protocol):
    """An asyncio loop is one."""

    def add_reader(self, fd: int, callback: Callable[[], object], /) -> object: ...
    def add_writer(self, fd: int, callback: Callable[[], object], /) -> object: ...
    def remove_reader(self, fd: int, /) -> object: ...
    def remove_writer(self, fd: int, /) -> object: ...


class Violation(Exception):
    """The peer has broken the protocol, and its connection ends with this sentence."""


class Queued(NamedTuple):
    data: bytes
    tag: Any  # tells its sender what has not been sent
    deadline: float


def endpoints_of(address: wire.Address) -> tuple[Endpoint, ...]:
    """In the order in which they are tried."""
    ips = ips_of(address) if address.tcp or not address.udp else []
    paths = [address.unix_path] if address.unix_path else []
    return (*paths, *(Address(str(ip), address.port) for ip in ips))


def explain(error: Exception) -> str:
    return os.strerror(code).lower() if (code := getattr(error, "errno", None)) else str(error)


class Link:
    """`on_close` is called once, with the reason. What was not sent whole is then in `queue`."""

    sock: socket

    def __init__(
        self,
        reactor: Reactor,
        budget: Budget,
        on_message: Callable[[Any], None],
        on_close: Callable[[str], None],
    ) -> None:
        self._reactor, self.budget = reactor, budget
        self._on_message, self._on_close = on_message, on_close
        self.queue: deque[Queued] = deque()
        self.is_open = True
        self.is_connected = False
        self.was_broken_off = False  # it was connected, and has ended without a farewell
        self.said_farewell = False  # the peer did
        self.was_reset = False  # the peer may not have read all that was sent
        self.is_lent = False  # a thread waits on the socket itself, in place of the reactor
        self.poller = select.poll()
        self._stream = Stream()
        self._fd = -1
        self._is_local = True
        self._is_watched = self._awaits_room = False
        self._holds: set[object] = set()
        self._sent = 0  # of the queue's first
        self._expiry = math.inf  # nothing in the queue has an earlier deadline
        self._endpoints: Iterator[Endpoint] = iter(())
        self._connect_by = math.inf

    def adopt(self, sock: socket) -> None:
        sock.setblocking(False)
        self.sock, self._fd = sock, sock.fileno()
        self._connected()

    def dial_once(self, endpoints: Iterable[Endpoint]) -> None:
        """Begins to connect, unless that has been done. It may close before this returns."""
        if self._fd < 0 and self.is_open:
            self._endpoints = iter(endpoints)
            self._dial_next("it has no address that can be reached from here")

    def _dial_next(self, why: str) -> None:
        for endpoint in self._endpoints:
            self._drop_socket()
            family = AF_UNIX
            if isinstance(endpoint, Address):
                family = AF_INET6 if ":" in endpoint.host else AF_INET
            try:
                self.sock = socket(family)
                self._fd = self.sock.fileno()
                self.sock.setblocking(False)
                if (code := self.sock.connect_ex(endpoint)) not in (0, errno.EINPROGRESS):
                    raise OSError(code, "")
            except OSError as error:
                why = explain(error)
            else:
                self._connect_by = monotonic() + CONNECT_SECONDS
                self._await_room(True)
                return
        self.close(why)

    def _connected(self) -> None:
        self.is_connected, self._connect_by = True, math.inf
        self.poller.register(self._fd, select.POLLIN)
        try:
            tune(self.sock)
            if self.sock.family != AF_UNIX:
                own, peer = self.sock.getsockname(), self.sock.getpeername()
                if own == peer:  # a free port that is dialled often enough answers itself
                    raise OSError(errno.ECONNREFUSED, "")
                self._is_local = own[0] == peer[0] or ip_address(peer[0]).is_loopback
        except OSError as error:
            self.close(explain(error))
        self.watch()

    def watch(self, is_wanted: bool = True) -> None:
        """Lets the reactor read it, unless something speaks against that."""
        is_wanted &= self.is_connected and not (self.is_lent or self._holds)
        if is_wanted and not self._is_watched:
            self._reactor.add_reader(self._fd, self.read)
        elif self._is_watched and not is_wanted:
            self._reactor.remove_reader(self._fd)
        self._is_watched = is_wanted

    def hold(self, holder: object, is_held: bool) -> None:
        """It is not read while anyone holds it, which in the end stops the sender."""
        (self._holds.add if is_held else self._holds.discard)(holder)
        self.watch()

    def catch_up(self) -> None:
        """Acts on all that has arrived, without waiting for the reactor."""
        while self.is_connected and not (self.is_lent or self._holds) and self.poller.poll(0):
            self.read()

    def read(self) -> None:
        if not self.is_connected:
            return
        try:
            data = self.sock.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self.was_reset = True
            return self.close(explain(error))
        if not data:
            return self.close("it closed the connection")
        stream = self._stream
        stream.feed(data)
        try:
            while self.is_open and stream.pending and (message := stream.next_message()):
                if type(message) is wire.Error:
                    self.said_farewell = message.message == FAREWELL
                    self.close(f"it said: {printable(message.message, 200)}")
                else:
                    self._on_message(message)
        except (MalformedPacket, Violation) as error:
            self.refuse(f"the protocol was broken: {error}")

    def send(self, message: wire.Packet, tag: object = None, deadline: float = math.inf) -> None:
        if not self.is_open:
            return
        data = wire.CODEC.encode(message)
        if self.is_connected and not self.queue:
            try:
                self._sent = self.sock.send(data)
            except OSError:  # the next write finds out which
                self._sent = 0
            if self._sent == len(data):
                return
            self._await_room(True)
        self.queue.append(Queued(data, tag, deadline))
        self.budget.used += len(data) + OVERHEAD
        self._expiry = min(self._expiry, deadline)

    def _await_room(self, is_wanted: bool) -> None:
        if is_wanted and not self._awaits_room:
            self._reactor.add_writer(self._fd, self._writable)
        elif self._awaits_room and not is_wanted:
            self._reactor.remove_writer(self._fd)
        self._awaits_room = is_wanted

    def _writable(self) -> None:
        if self.is_open and not self.is_connected:
            if code := self.sock.getsockopt(SOL_SOCKET, SO_ERROR):
                return self._dial_next(os.strerror(code).lower())
            self._sent = 0
            self._connected()
        self._write()

    def _write(self) -> None:
        queue = self.queue
        while queue and self.is_connected:
            first, *others = (each.data for each in islice(queue, _MOST_BUFFERS))
            try:
                self._sent += self.sock.sendmsg([memoryview(first)[self._sent :], *others])
            except BlockingIOError:
                return
            except OSError as error:
                self.was_reset = True
                self.catch_up()  # its last words may say why
                return self.close(explain(error))
            while queue and self._sent >= (size := len(queue[0].data)):
                queue.popleft()
                self._sent -= size
                self.budget.free(size + OVERHEAD)
        self._await_room(False)

    def undelivered(self) -> int:
        """A measure of what has not reached the peer's socket, which falls as that reads."""
        if not self.is_connected:
            return len(self.queue)
        queued = sum(len(each.data) for each in self.queue) - (self._sent if self.queue else 0)
        return queued + in_transit(self.sock, self._is_local)

    def tick(self, now: float) -> list[Queued]:
        """Returns what it has taken out of the queue, because its time is up."""
        if now >= self._connect_by:
            self._dial_next(f"it did not answer in {CONNECT_SECONDS} s")
        if self.is_connected:
            self.watch()
            self._write()  # the reactor tells of room only when there is much of it
        if now < self._expiry or not self.is_open:
            return []
        begun = [self.queue.popleft()] if self._sent and self.queue else []
        late = [each for each in self.queue if each.deadline <= now]
        self.queue = deque(begun + [each for each in self.queue if each.deadline > now])
        self._expiry = min((each.deadline for each in self.queue), default=math.inf)
        self.budget.free(_cost(late))
        return late

    def refuse(self, why: str) -> None:
        if not self.queue:
            self.send(wire.Error(message=why[:1000]))
        self.close(why)

    def close(self, why: str = "") -> None:
        if self.is_open:
            self.was_broken_off = self.is_connected and not self.said_farewell
            self.is_open = self.is_connected = False
            self._connect_by = math.inf
            self._drop_socket()
            self.budget.free(_cost(self.queue))
            self._on_close(why)
            self.queue.clear()

    def _drop_socket(self) -> None:
        if self._fd >= 0:
            self.watch(False)
            self._await_room(False)
            self.sock.close()
            self._fd = -1


def _cost(items: Iterable[Queued]) -> int:
    return sum(len(each.data) + OVERHEAD for each in items)
