"""Exchanges with the reference broker, recorded as the site is built.

The brokers are the real core, joined to their peers by queues in place of sockets, so that every
build records the same bytes in the same order.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tbus.codec import Framer, codec_for, wire
from tbus.reference_broker.core.broker import Broker
from tbus.reference_broker.core.log import Level, Log
from tbus.reference_broker.core.settings import Settings
from tbus.spec.constants import DEFAULT_PORT
from tbus.spec.model import Model


class Step(NamedTuple):
    sender: str
    receiver: str
    packet: wire.Packet | None  # None for a closed socket


@dataclass
class Recording:
    actors: list[str]
    steps: list[Step] = field(default_factory=list)


class _Socket:
    """One direction of a connection; to a broker, its transport."""

    def __init__(self, stage: "_Stage", sender: str, receiver: str) -> None:
        self._stage, self._names = stage, (sender, receiver)
        self._framer = Framer(stage.codec)
        self.deliver: Callable[[bytes], None] = lambda _: None
        self.packets: list[wire.Packet] = []

    def write(self, data: bytes) -> None:
        self._framer.feed(data)
        for packet in self._framer:
            self.packets.append(packet)
            self._stage.recording.steps.append(Step(*self._names, packet))
        self._stage.pending.append(lambda: self.deliver(data))

    def unsent(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """Nothing recorded is large enough to need it."""

    resume_reading = close = pause_reading


class _Client:
    def __init__(self, stage: "_Stage", name: str, broker: str, clean_start: bool) -> None:
        self._stage, self._names = stage, (name, broker)
        self._out, self._in = _Socket(stage, name, broker), _Socket(stage, broker, name)
        self._broker = stage.brokers[broker]
        self._connection = self._broker.accepted(self._in, name, 0)
        self._out.deliver = lambda data: self._broker.received(self._connection, data, 0)
        self.send(wire.Connect(client_id=name, keep_alive=60, clean_start=clean_start))

    def send(self, packet: wire.Packet) -> "_Client":
        self._out.write(self._stage.codec.encode(packet))
        self._stage.settle()
        return self

    def subscribe(self, topic_filter: str) -> "_Client":
        return self.send(wire.Subscribe(packet_id=1, topic_filter=topic_filter))

    def request(self, timeout: int = 5) -> None:
        self.send(
            wire.Publish(request=True, topic="sum", packet_id=7, timeout=timeout, payload=b"1+2")
        )

    def respond(self) -> None:
        asked = [each for each in self._in.packets if isinstance(each, wire.Publish)][-1]
        destination, number = asked.response_destination, asked.packet_id
        self.send(
            wire.Publish(
                response=True, response_destination=destination, packet_id=number, payload=b"3"
            )
        )

    def drop(self) -> None:
        self._stage.recording.steps.append(Step(*self._names, None))
        self._broker.lost(self._connection, "closed", 0)


class _Stage:
    def __init__(self, model: Model, *actors: str) -> None:
        self.codec = codec_for(model.dialect)
        self.recording = Recording(list(actors))
        self.pending: deque[Callable[[], None]] = deque()
        self.brokers: dict[str, Broker] = {}
        self._names: dict[str, str] = {}  # by address

    def broker(self, name: str, joining: str | None = None) -> None:
        address = f"10.0.0.{len(self.brokers) + 1}:{DEFAULT_PORT}"
        self._names[address] = name

        def dial(target: str) -> None:
            self.pending.append(lambda: self._link(address, target))

        silent = Log(Level.NONE, lambda *_: None)
        self.brokers[name] = Broker(address, Settings(codec=self.codec), silent, dial)
        for target in (each for each, known in self._names.items() if known == joining):
            self.brokers[name].join(target, 0)
        self.settle()

    def client(self, name: str, broker: str = "broker", clean_start: bool = True) -> _Client:
        return _Client(self, name, broker, clean_start)

    def settle(self) -> None:
        while self.pending:
            self.pending.popleft()()

    def start_here(self) -> None:
        self.recording.steps.clear()

    def _link(self, address: str, target: str) -> None:
        caller, called = self._names[address], self._names[target]
        out, back = _Socket(self, caller, called), _Socket(self, called, caller)
        accepted = self.brokers[called].accepted(back, address, 0)
        dialed = self.brokers[caller].dialed(target, out, target, 0)
        out.deliver = lambda data: self.brokers[called].received(accepted, data, 0)
        back.deliver = lambda data: self.brokers[caller].received(dialed, data, 0)


def recordings(model: Model) -> dict[str, Recording]:
    scripts = (_message, _request, _cancel, _stored_response, _join, _mesh_message, _mesh_request)
    return {script.__name__.removeprefix("_"): script(model).recording for script in scripts}


def _message(model: Model) -> _Stage:
    stage = _Stage(model, "sensor", "broker", "display")
    stage.broker("broker")
    sensor = stage.client("sensor")
    sensor.send(wire.Publish(topic="lab/heat", timeout=60, payload=b"21"))
    stage.client("display").subscribe("lab/#")
    sensor.send(wire.Publish(topic="lab/heat", payload=b"22"))
    return stage


def _asking(model: Model, timeout: int = 5) -> tuple[_Stage, _Client, _Client]:
    stage = _Stage(model, "asker", "broker", "adder")
    stage.broker("broker")
    asker, adder = stage.client("asker"), stage.client("adder").subscribe("sum")
    stage.start_here()
    asker.request(timeout)
    return stage, asker, adder


def _request(model: Model) -> _Stage:
    stage, _, adder = _asking(model)
    adder.respond()
    return stage


def _cancel(model: Model) -> _Stage:
    stage, asker, _ = _asking(model)
    state = wire.RequestState.CANCELED
    asker.send(
        wire.Reqack(packet_id=7, request_state=state, response_destination="asker", topic="sum")
    )
    return stage


def _stored_response(model: Model) -> _Stage:
    stage, asker, adder = _asking(model, timeout=60)
    asker.drop()
    adder.respond()
    stage.client("asker", clean_start=False)
    return stage


def _join(model: Model) -> _Stage:
    stage = _Stage(model, "A", "C", "B")
    stage.broker("A")
    stage.broker("B", joining="A")
    stage.start_here()
    stage.broker("C", joining="A")
    return stage


def _mesh(model: Model, near: str, far: str) -> tuple[_Stage, _Client, _Client]:
    stage = _Stage(model, near, "A", "B", far)
    stage.broker("A")
    stage.broker("B", joining="A")
    return stage, stage.client(near, "A"), stage.client(far, "B")


def _mesh_message(model: Model) -> _Stage:
    stage, sensor, display = _mesh(model, "sensor", "display")
    stage.start_here()
    sensor.send(wire.Publish(topic="lab/heat", timeout=60, payload=b"21"))
    display.subscribe("lab/#")
    return stage


def _mesh_request(model: Model) -> _Stage:
    stage, asker, adder = _mesh(model, "asker", "adder")
    adder.subscribe("sum")
    stage.start_here()
    asker.request()
    adder.respond()
    return stage
