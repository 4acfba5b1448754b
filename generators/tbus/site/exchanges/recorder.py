"""Records exchanges with the reference broker while the site is built.

Each broker is the real broker's core. Queues take the place of sockets, and the clock is
simulated, so that every build records the same bytes in the same order.
"""

import re
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tbus.codec import Framer, codec_for, wire
from tbus.codec.tbus.layered import extended_wire
from tbus.reference_broker.core.broker import Broker
from tbus.reference_broker.core.connection import Connection
from tbus.reference_broker.core.log import Level, Log
from tbus.reference_broker.core.settings import Settings
from tbus.reference_broker.extensions import flags_of, install
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT
from tbus.spec.protocols.tbus.protocol import tbus

REQUEST_ID = 7
# The events of the log that no packet shows.
_NOTABLE = re.compile(
    r"\b(stored|restored|expired|evicted|dropped|canceled|acknowledged|refused|discarded|set)$"
    "|neighbor disconnected"
)


class Sent(NamedTuple):
    sender: str
    receiver: str
    packet: wire.Packet | None  # None for a closed socket


class Note(NamedTuple):
    actor: str
    text: str


class Pause(NamedTuple):
    seconds: float


Step = Sent | Note | Pause


class _Socket:
    """One direction of a connection; to a broker, its transport."""

    def __init__(self, recorder: "Recorder", sender: str, receiver: str) -> None:
        self._recorder, self._names = recorder, (sender, receiver)
        self._framer = Framer(recorder.codec)
        self.deliver: Callable[[bytes], None] = lambda _: None
        self.packets: list[wire.Packet] = []
        self.is_open = True

    def write(self, data: bytes) -> None:
        self._framer.feed(data)
        for packet in self._framer:
            self.packets.append(packet)
            self._recorder.steps.append(Sent(*self._names, packet))
        self._recorder.pending.append(lambda: self.deliver(data))

    def close(self) -> None:
        if self.is_open:
            self._recorder.steps.append(Sent(*self._names, None))
        self.is_open = False

    def unsent(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """No script sends while its client is paused."""

    resume_reading = pause_reading


class Client:
    def __init__(self, recorder: "Recorder", name: str, broker: str) -> None:
        self._recorder, self._name = recorder, name
        self._out, self._in = _Socket(recorder, name, broker), _Socket(recorder, broker, name)
        self._broker = recorder.brokers[broker]
        self._connection = self._broker.accepted(self._in, name, recorder.now)
        self._out.deliver = lambda data: self._broker.received(self._connection, data, recorder.now)

    def send(self, packet: wire.Packet) -> "Client":
        self._out.write(self._recorder.codec.encode(packet))
        self._recorder.deliver_all()
        return self

    def subscribe(self, topic_filter: str, packet_id: int = 1) -> "Client":
        return self.send(wire.Subscribe(packet_id=packet_id, topic_filter=topic_filter))

    def publish(self, payload: bytes = b"21", topic: str = "lab/heat", **fields: Any) -> None:
        self.send(wire.Publish(topic=topic, payload=payload, **fields))

    def request(self, timeout: int | None = 5, payload: bytes = b"1+2", **fields: Any) -> None:
        fields.setdefault("topic", "sum")
        fields.setdefault("packet_id", REQUEST_ID)
        self.publish(payload, request=True, timeout=timeout, **fields)

    def last_request(self) -> wire.Publish:
        return [each for each in self._in.packets if isinstance(each, wire.Publish)][-1]

    def respond(self) -> None:
        asked = self.last_request()
        destination, number = asked.response_destination, asked.packet_id
        self.send(
            wire.Publish(
                response=True, response_destination=destination, packet_id=number, payload=b"3"
            )
        )

    def cancel(self) -> None:
        self.send(
            wire.Reqack(
                packet_id=REQUEST_ID,
                request_state=wire.RequestState.CANCELED,
                response_destination=self._name,
                topic="sum",
            )
        )

    def time_out(self) -> None:
        self._recorder.steps.append(Note(self._name, "its own timer ends the wait"))

    def stop_reading(self) -> None:
        self._recorder.steps.append(Note(self._name, "stops reading"))
        self._connection.congested = True

    def drop(self) -> None:
        self._out.close()
        self._in.is_open = False
        self._broker.lost(self._connection, "closed", self._recorder.now)
        self._recorder.deliver_all()


class Recorder:
    def __init__(self, dialect: Dialect, actors: list[str], extensions: tuple[str, ...]) -> None:
        self.actors, self._extensions = actors, extensions
        self.protocol, self.codec = tbus(dialect, extensions), codec_for(dialect, extensions)
        self.steps: list[Step] = []
        self.now = 0.0
        self.pending: deque[Callable[[], None]] = deque()
        self.brokers: dict[str, Broker] = {}
        self._names: dict[str, str] = {}  # by address
        self._link_ends: list[tuple[Broker, Connection, _Socket]] = []

    def broker(
        self,
        name: str = "broker",
        joining: str | None = None,
        flags: Mapping[str, Any] | None = None,
        **limits: Any,
    ) -> Broker:
        address = f"10.0.0.{len(self.brokers) + 1}:{DEFAULT_PORT}"
        self._names[address] = name

        def dial(target: str) -> None:
            self.pending.append(lambda: self._link(address, target))

        def note(_level: Level, event: str, _fields: Mapping[str, object]) -> None:
            if _NOTABLE.search(event):
                self.steps.append(Note(name, event))

        settings = Settings(codec=self.codec, **limits)
        self.brokers[name] = broker = Broker(address, settings, Log(Level.DEBUG, note), dial)
        defaults = {flag.name: flag.default for each in self._extensions for flag in flags_of(each)}
        install(self._extensions, broker, {**defaults, **(flags or {})}, self.protocol.dialect)
        for target in (each for each, known in self._names.items() if known == joining):
            broker.join(target, self.now)
        self.deliver_all()
        return broker

    def client(
        self, name: str, broker: str = "broker", clean_start: bool = True, token: str = ""
    ) -> Client:
        """With a broker of the usual settings, unless the script has made that one."""
        if broker not in self.brokers:
            self.broker(broker)
        connect: Callable[..., wire.Packet] = wire.Connect
        if token:
            connect = partial(extended_wire(self.codec).Connect, has_token=True, token=token)
        hello = connect(client_id=name, keep_alive=60, clean_start=clean_start)
        return Client(self, name, broker).send(hello)

    def wait(self, seconds: float) -> None:
        self.steps.append(Pause(seconds))
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, *(each.next_wake() or end for each in self.brokers.values()))
            for broker in self.brokers.values():
                broker.wake(self.now)
            self.deliver_all()

    def break_links(self) -> None:
        for broker, connection, socket in self._link_ends:
            socket.is_open = False
            broker.lost(connection, "closed", self.now)

    def deliver_all(self) -> None:
        while self.pending:
            self.pending.popleft()()

    def forget_setup(self) -> None:
        self.steps.clear()

    def _link(self, address: str, target: str) -> None:
        caller, called = self._names[address], self._names[target]
        out, back = _Socket(self, caller, called), _Socket(self, called, caller)
        accepted = self.brokers[called].accepted(back, address, self.now)
        dialed = self.brokers[caller].dialed(target, out, target, self.now)
        out.deliver = lambda data: self.brokers[called].received(accepted, data, self.now)
        back.deliver = lambda data: self.brokers[caller].received(dialed, data, self.now)
        self._link_ends += (
            (self.brokers[called], accepted, back),
            (self.brokers[caller], dialed, out),
        )
