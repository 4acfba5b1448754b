"""A client that keeps the rules, for a script to drive."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tbus.codec import wire

from .channel import Channel, Tally
from .clock import Clock, Script

Role = Callable[["Client"], Script]


class Answer(NamedTuple):
    seconds: float
    payload: bytes


class Client:
    """Connects, pings, and plays its role from the CONNACK on."""

    def __init__(
        self,
        clock: Clock,
        channel: Channel,
        tally: Tally,
        client_id: str,
        keep_alive: int,
        role: Role,
    ) -> None:
        self.id = client_id
        self.channel = channel
        self.deadlines: dict[int, float] = {}  # of the requests that have no outcome yet
        self._clock, self._tally, self._keep_alive, self._role = clock, tally, keep_alive, role
        self._packet_ids = itertools.cycle(range(1, 1 << 16))
        self._answer: Callable[[wire.Publish], Answer] | None = None
        self._serving: set[tuple[str | None, int | None]] = set()
        self._is_hung = False
        hello = wire.Connect(clean_start=True, keep_alive=keep_alive, client_id=client_id)
        channel.socket.on_open = lambda: channel.send(hello)
        channel.socket.on_data = self._receive

    def subscribe(self, filters: Iterable[str]) -> None:
        for each in filters:
            self.channel.send(wire.Subscribe(packet_id=next(self._packet_ids), topic_filter=each))

    def unsubscribe(self, filters: Iterable[str]) -> None:
        for each in filters:
            self.channel.send(wire.Unsubscribe(packet_id=next(self._packet_ids), topic_filter=each))

    def serve(self, topic_filter: str, answer: Callable[[wire.Publish], Answer]) -> None:
        self._answer = answer
        self.subscribe([topic_filter])

    def publish(self, topic: str, payload: bytes, *, priority: bool = False) -> None:
        self.channel.send(wire.Publish(topic=topic, payload=payload, priority=priority))

    def request(
        self,
        topic: str,
        payload: bytes,
        *,
        priority: bool = False,
        timeout: int = wire.DEFAULT_REQUEST_TIMEOUT,
    ) -> int:
        packet_id = next(self._packet_ids)
        self.deadlines[packet_id] = self._clock.now + timeout
        self.channel.send(
            wire.Publish(
                request=True,
                priority=priority,
                topic=topic,
                packet_id=packet_id,
                timeout=timeout,
                payload=payload,
            )
        )
        return packet_id

    def cancel(self, packet_id: int, topic: str) -> None:
        self._settle(packet_id, "canceled")
        self.channel.send(
            wire.Reqack(
                packet_id=packet_id,
                request_state=wire.RequestState.CANCELED,
                response_destination=self.id,
                topic=topic,
            )
        )

    def disconnect(self) -> None:
        self.channel.send(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
        self.channel.socket.close()

    def hang(self) -> None:
        """The program stops. Its kernel goes on acknowledging."""
        self._is_hung = True
        self.channel.socket.on_end = lambda: None

    def _receive(self, data: bytes) -> None:
        for packet in self.channel.read(data):
            match packet:
                case wire.Connack():
                    self._clock.start(self._ping())
                    self._clock.start(self._role(self))
                case wire.Publish(request=True) if self._answer:
                    self._serving.add((packet.response_destination, packet.packet_id))
                    seconds, payload = self._answer(packet)
                    self._clock.after(seconds, self._respond, packet, payload)
                case wire.Publish(response=True, packet_id=int(packet_id)):
                    self._settle(packet_id, "answered")
                case wire.Reqack(request_state=wire.RequestState.CANCELED):
                    self._serving.discard((packet.response_destination, packet.packet_id))
                case wire.Reqack(request_state=wire.RequestState.DELETED_FROM_STORAGE):
                    self._settle(packet.packet_id, "evicted")

    def _respond(self, request: wire.Publish, payload: bytes) -> None:
        key = request.response_destination, request.packet_id
        if key not in self._serving:  # CLI-3
            return
        self._serving.remove(key)
        self.channel.send(
            wire.Publish(
                response=True,
                priority=request.priority,
                packet_id=request.packet_id,
                response_destination=request.response_destination,
                payload=payload,
            )
        )

    def _settle(self, packet_id: int, outcome: str) -> None:
        del self.deadlines[packet_id]
        self._tally.outcomes[outcome] += 1

    def _ping(self) -> Script:
        while True:
            yield self._keep_alive / 2  # CLI-2
            if self._is_hung or self.channel.socket.is_closed:
                return
            self.channel.send(wire.Pingreq())
