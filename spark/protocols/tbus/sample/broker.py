"""As much of a broker as the lab's clients call on. It has one thread, which can be stalled."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from tbus.codec import MalformedPacket, wire

from .channel import Channel
from .clock import Clock, Script

_TURN_SECONDS = 0.00008
_KEEP_ALIVE_CHECK_SECONDS = 0.5


@dataclass(eq=False)
class _Session:
    channel: Channel
    client_id: str = ""
    keep_alive: int = 0
    last_heard: float = 0.0
    filters: set[str] = field(default_factory=set)

    def wants(self, topic: str) -> bool:
        return topic in self.filters or any(
            each.endswith(wire.WILDCARD) and topic.startswith(each[:-1]) for each in self.filters
        )


@dataclass
class _Stored:
    requester: _Session
    packet_id: int
    expires: float


class Broker:
    def __init__(self, clock: Clock, random: Random, codec: wire.Codec) -> None:
        self._clock, self._random, self._codec = clock, random, codec
        self._sessions: dict[str, _Session] = {}
        self._busy_until = 0.0
        self._outgoing: defaultdict[_Session, list[wire.Packet]] = defaultdict(list)
        # No client of the lab subscribes to a stored request's topic, so none is ever delivered.
        self._stored: list[_Stored] = []
        self._memory_limit = wire.DEFAULT_MEMORY_LIMIT
        clock.start(self._drop_the_silent())

    def accept(self, channel: Channel) -> None:
        session = _Session(channel)
        channel.socket.on_data = partial(self._await_turn, session)
        channel.socket.on_end = partial(self._await_turn, session, b"")

    def stall(self, seconds: float) -> None:
        self._busy_until = max(self._busy_until, self._clock.now + seconds)

    def misdeliver(self, client_id: str, message: wire.Publish) -> None:
        self._sessions[client_id].channel.send(message)

    def _await_turn(self, session: _Session, data: bytes) -> None:
        session.last_heard = self._clock.now
        work = _TURN_SECONDS * self._random.lognormvariate(0, 0.4)
        self._busy_until = max(self._busy_until, self._clock.now) + work
        self._clock.at(self._busy_until, self._take_turn, session, data)

    def _take_turn(self, session: _Session, data: bytes) -> None:
        try:
            for packet in session.channel.read(data):
                self._handle(session, packet)
        except MalformedPacket:
            self._close(session, wire.DisconnectReason.UNSPECIFIED_ERROR)  # WIRE-6
        for receiver, packets in self._outgoing.items():
            receiver.channel.send(*packets)
        self._outgoing.clear()
        if not data:
            self._close(session)

    def _handle(self, session: _Session, packet: wire.Packet) -> None:
        reply = self._outgoing[session].append
        match packet:
            case wire.Connect():
                session.client_id, session.keep_alive = packet.client_id, packet.keep_alive
                self._sessions[session.client_id] = session
                reply(wire.Connack(reason=wire.ConnackReason.SUCCESS))
            case wire.Subscribe():
                session.filters.add(packet.topic_filter)
                reply(wire.Suback(packet_id=packet.packet_id, reason=wire.SubackReason.SUCCESS))
            case wire.Unsubscribe():
                session.filters.remove(packet.topic_filter)
                reply(wire.Unsuback(packet_id=packet.packet_id, reason=wire.UnsubackReason.SUCCESS))
            case wire.Pingreq():
                reply(wire.Pingresp())
            case wire.Disconnect():
                self._close(session)
            case wire.Reqack(topic=str(topic)):
                self._deliver(topic, packet)  # REQ-4
            case wire.Publish(response=True, response_destination=str(requester)):
                self._outgoing[self._sessions[requester]].append(packet)
            case wire.Publish(topic=wire.MEMORY_LIMIT_TOPIC):
                self._memory_limit = int(self._codec.decode_string(packet.payload)[0])
            case wire.Publish(request=True, topic=str(topic), packet_id=int(packet_id)):
                request = replace(packet, response_destination=session.client_id)
                if not self._deliver(topic, request):
                    expires = self._clock.now + (packet.timeout or 0)
                    self._store(_Stored(session, packet_id, expires))
            case wire.Publish(topic=str(topic)):
                self._deliver(topic, packet)

    def _deliver(self, topic: str, packet: wire.Packet) -> bool:
        subscribers = [session for session in self._sessions.values() if session.wants(topic)]
        for subscriber in subscribers:
            self._outgoing[subscriber].append(packet)
        return bool(subscribers)

    def _store(self, request: _Stored) -> None:
        self._stored = [each for each in self._stored if each.expires > self._clock.now]
        self._stored.append(request)
        while len(self._stored) > self._memory_limit:  # STORE-6
            oldest = self._stored.pop(0)
            state = wire.RequestState.DELETED_FROM_STORAGE
            eviction = wire.Reqack(packet_id=oldest.packet_id, request_state=state)
            self._outgoing[oldest.requester].append(eviction)

    def _drop_the_silent(self) -> Script:
        while True:
            yield _KEEP_ALIVE_CHECK_SECONDS
            for session in list(self._sessions.values()):
                if self._clock.now - session.last_heard > session.keep_alive:
                    self._close(session, wire.DisconnectReason.KEEP_ALIVE_TIMEOUT)  # CONN-8

    def _close(self, session: _Session, reason: int | None = None) -> None:
        if self._sessions.get(session.client_id) is session:
            del self._sessions[session.client_id]
            if reason is not None:
                session.channel.send(wire.Disconnect(reason=reason))
        session.channel.socket.close()
