"""The driver's connections to one broker. None of them ever blocks."""

import contextlib
import secrets
import select
import selectors
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.common.sockets import connect
from tbus.common.tls import Channel
from tbus.common.tokens import is_loopback
from tbus.conformance.transport.dialing import TokenInClear
from tbus.conformance.transport.tls import Tls

from .checking import Checker, Flow
from .speaker import BrokerFault, Speaker

PREFIX = "tbus-bench"
TIMEOUT = 10
_READ_BYTES = 1 << 20


class Unreachable(CannotDo):
    """No client got in."""


@dataclass(frozen=True)
class Broker:
    address: Address
    speaker: Speaker
    tls: Tls | None = None
    is_private: bool = False  # without TLS, the connection must stay on this machine
    topic_prefix: str = PREFIX
    id_prefix: str = PREFIX
    timeout: float = TIMEOUT
    cpu_seconds: Callable[[], float] | None = None  # reads the CPU clock of its process


class Client:
    def __init__(self, broker: Broker, selector: selectors.BaseSelector) -> None:
        self.checker = Checker(broker.speaker)
        self.asked = 0  # how many acknowledgements are due
        self.socket, self.peer = connect(broker.address, broker.timeout)
        self.channel = Channel(broker.tls.context, broker.address.host) if broker.tls else None
        self._unsent = b""
        self._selector = selector
        selector.register(self.socket, selectors.EVENT_READ, self)

    def ask(self, *packets: bytes) -> None:
        """Send packets that the broker must acknowledge."""
        self.asked += len(packets)
        self.send(b"".join(packets))

    def send(self, data: bytes = b"") -> None:
        if self.channel:
            self.channel.encrypt(data)
            data = self.channel.outgoing()
        was_blocked, data = bool(self._unsent), self._unsent + data
        try:
            self._unsent = data[self.socket.send(data) :] if data else b""
        except BlockingIOError:
            self._unsent = data
        except OSError:
            self._unsent = b""  # reading will find the end, and what the broker said before it
        if was_blocked != bool(self._unsent):
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * bool(self._unsent)
            self._selector.modify(self.socket, events, self)

    def receive(self, buffer: memoryview, advanced: set[Flow]) -> None:
        try:
            size = self.socket.recv_into(buffer)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        data = bytes(buffer[:size])
        answer = self.checker.feed(self.channel.decrypt(data) if self.channel else data, advanced)
        if not size or (self.channel and self.channel.is_ended):
            raise BrokerFault("closed a connection")
        if answer or self.channel:
            self.send(answer)


class Clients:
    """Their ids and their topics have a random part, so that they meet nobody else's."""

    def __init__(self, broker: Broker) -> None:
        self.broker, self.speaker = broker, broker.speaker
        self.all: list[Client] = []
        self._name = secrets.token_hex(4)
        self._selector = selectors.DefaultSelector()
        self._buffer = memoryview(bytearray(_READ_BYTES))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for client in self.all:
            client.send(self.speaker.disconnect())
            client.socket.close()
        self._selector.close()

    def topic(self, *levels: object) -> str:
        return self.speaker.separator.join(
            map(str, (self.broker.topic_prefix, self._name, *levels))
        )

    def connect(self, *filters: str) -> Client:
        """Raises Unreachable until the broker has let one client in, and BrokerFault after that."""
        try:
            client = self._open()
        except BrokerFault as fault:
            if any(each.checker.acks for each in self.all):
                raise
            channel = self.all[0].channel if self.all else None
            if channel:
                raise Unreachable(
                    f"could not be reached by TLS: {channel.why_unanswered()}"
                ) from None
            advice = ": check the address, and whether it needs TLS or --dialect" * bool(self.all)
            raise Unreachable(f"{fault}{advice}") from None
        self.confirm(client, *map(self.speaker.subscribe, filters))
        return client

    def _open(self) -> Client:
        try:
            self.all.append(client := Client(self.broker, self._selector))
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise BrokerFault(f"took no connection ({why})") from None
        if channel := client.channel:
            client.send()
            self._wait_until(lambda: channel.is_established, "the TLS handshake")
        elif self.broker.is_private and not is_loopback(client.peer):
            raise CannotDo(f"was not measured: {TokenInClear(self.broker.address)}")
        client.ask(self.speaker.connect(f"{self.broker.id_prefix}-{self._name}-{len(self.all)}"))
        self._wait_until(lambda: client.checker.acks > 0, "a CONNECT")
        return client

    def confirm(self, client: Client, *packets: bytes) -> None:
        """Send `packets`, and wait until all that the client has asked is acknowledged."""
        client.ask(*packets)
        self._wait_until(lambda: client.checker.acks >= client.asked, "a change of subscription")

    def is_answering(self) -> bool:
        with contextlib.suppress(BrokerFault):
            self.all[0].ask(self.speaker.unsubscribe(self.topic("none")))
            self._wait_until(lambda: self.all[0].checker.acks >= self.all[0].asked, "", 0.25)
            return True
        return False

    def poll(self, seconds: float) -> set[Flow]:
        """Wait for the broker for at most so long, and give the flows of which more has come."""
        ready = self._selector.select(0 if seconds < 0.002 else seconds - 0.001)
        # A selector rounds its wait up to milliseconds, which would be counted as latency.
        if not ready and 0 < seconds < 0.002:
            select.select([self._selector], [], [], seconds)
            ready = self._selector.select(0)
        advanced: set[Flow] = set()
        for key, events in ready:
            if events & selectors.EVENT_WRITE:
                key.data.send()
            if events & selectors.EVENT_READ:
                key.data.receive(self._buffer, advanced)
        return advanced

    def _wait_until(self, is_done: Callable[[], bool], what: str, share: float = 1) -> None:
        deadline = time.monotonic() + self.broker.timeout * share
        while not is_done():
            if (left := deadline - time.monotonic()) < 0:
                raise BrokerFault(f"did not answer {what} in {self.broker.timeout:g} s")
            self.poll(left)
