"""From bytes to events: framing, BULK, and the fast path for messages with a known route."""

from collections.abc import Iterator
from typing import get_args

from tbus.codec import wire
from tbus.codec.runtime import Fault

from .connection import Connection, Route
from .context import Context
from .lifecycle import ConnectRefusal, Lifecycle, Refusal

_Run = tuple[bytes, int, int]  # the head that some packets share, their start and their end
_SMALL_PARTIAL = 64 * 1024  # not worth counting
_CONNECT_OVERHEAD = 16
_NOT_IN_A_BULK = {each.TYPE for each in get_args(wire.Packet) if each.NAME in wire.Bulk.EXCLUDED}


class Intake:
    def __init__(self, context: Context, lifecycle: Lifecycle) -> None:
        self._codec = context.codec
        self._routes = context.routes
        self._log = context.log
        self._lifecycle = lifecycle
        self._meter = context.meter
        self._settings = context.settings
        self._partials: dict[Connection, int] = {}  # the large ones' sizes, oldest first
        self._partials_size = 0

    def receive(self, connection: Connection, data: bytes) -> None:
        if connection.partial:
            connection.partial += data
            connection.missing -= len(data)
            if connection.missing > 0:
                self._count_partial(connection)
                return
            self.forget(connection)
            data = bytes(connection.partial)
            connection.partial = bytearray()
        try:
            runs, end = self._codec.scan(data, 0, connection.max_packet)
            self._serve(connection, data, runs)
            if end < len(data) and connection.state != "closed":
                self._keep_partial(connection, data[end:])
        except Refusal as refusal:
            self._lifecycle.refuse(connection, refusal)
        except wire.MalformedPacket as error:
            self._lifecycle.refuse(connection, _refusal_for(connection, error))

    def forget(self, connection: Connection) -> None:
        self._partials_size -= self._partials.pop(connection, 0)

    def unpack(self, connection: Connection, _bulk: None, frame: bytes) -> None:
        """Serve a BULK, but only after all of it has proved well-formed."""
        runs, end = self._codec.scan(frame, self._codec.body_start(frame, 0), len(frame))
        if end < len(frame):
            raise Refusal("malformed packet: a BULK holds a cut-off packet or a bad length")
        for head, start, stop in runs:
            if head not in connection.routes:
                for inner in self._frames(frame, start, stop):
                    if self._codec.packet_type(inner, 0) in _NOT_IN_A_BULK:
                        excluded = " or a ".join(wire.Bulk.EXCLUDED)
                        raise Refusal(f"malformed packet: a BULK holds a {excluded}")
                    self._decode(connection, inner)
        self._serve(connection, frame, runs)

    def _keep_partial(self, connection: Connection, data: bytes) -> None:
        size = self._codec.frame_end(data, 0)
        if size > connection.max_packet:
            raise Refusal(f"a packet of {size} bytes is over the limit of {connection.max_packet}")
        if connection.id is None and connection.dialed is None:
            most = self._settings.max_topic_length + _CONNECT_OVERHEAD
            if size > most:
                why = f"a first packet of {size} bytes is over the limit of {most}"
                if self._codec.packet_type(data, 0) == wire.Connect.TYPE:
                    raise ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, why)
                raise Refusal(why)
        connection.partial = bytearray(data)
        connection.missing = size - len(data)
        self._count_partial(connection)

    def _count_partial(self, connection: Connection) -> None:
        size, limit = len(connection.partial), self._settings.max_total
        if size > _SMALL_PARTIAL:
            self._partials_size += size - self._partials.get(connection, 0)
            self._partials[connection] = size
            while self._partials_size > limit and len(self._partials) > 1:
                why = f"unfinished packets are over the limit of {limit} bytes, and this is oldest"
                self._lifecycle.refuse(next(iter(self._partials)), Refusal(why))

    def _serve(self, connection: Connection, data: bytes, runs: list[_Run]) -> None:
        for head, start, stop in runs:
            route = connection.routes.get(head)
            while route is None and start < stop:
                if connection.state == "closed":
                    return
                end = self._codec.frame_end(data, start)
                route = self._dispatch(connection, data[start:end])
                start = end
                # A log of each message needs each message decoded.
                if self._log.debugging:
                    route = None
                elif route is not None:
                    self._routes.remember(connection.routes, head, route)
            if route is not None and start < stop:
                targets, priority, topic = route
                frames = data[start:stop]
                for target in targets:
                    target.send(frames, priority)
                if self._meter:
                    count = self._meter.count(frames)
                    self._meter.received(connection, topic, len(frames), count)
                    self._meter.delivered(topic, targets, count)

    def _dispatch(self, connection: Connection, frame: bytes) -> Route | None:
        packet = None
        if self._codec.packet_type(frame, 0) == wire.Bulk.TYPE:
            # Only its header is decoded here, so that its content can take the fast path.
            _, length_offset = self._codec.length_field
            event = self._codec.decode(frame[:length_offset] + self._codec.encode_varint(0)).NAME
        elif (packet := self._decode(connection, frame)) is None:
            return None
        else:
            event = _event_for(packet)
        if self._log.tracing:
            self._log.trace("packet received", id=connection.id, type=event, size=len(frame))
        if self._meter and isinstance(packet, wire.Publish) and connection.id is not None:
            self._meter.received(connection, packet.topic, len(frame))
        return self._lifecycle.fire(connection, event, packet, frame)

    def _decode(self, connection: Connection, frame: bytes) -> wire.Packet | None:
        try:
            return self._codec.decode(frame)
        except wire.MalformedPacket as error:
            if connection.state == "neighbor" and _lacks_message_id(error):
                return None  # MESH-11
            raise

    def _frames(self, data: bytes, start: int, stop: int) -> Iterator[bytes]:
        while start < stop:
            end = self._codec.frame_end(data, start)
            yield data[start:end]
            start = end


def _event_for(packet: wire.Packet) -> str:
    if isinstance(packet, wire.Publish):
        return "REQUEST" if packet.request else "RESPONSE" if packet.response else "MESSAGE"
    if isinstance(packet, wire.Connect) and packet.broker_connect:
        return "BROKER_CONNECT"
    return packet.NAME


def _lacks_message_id(error: wire.MalformedPacket) -> bool:
    """Whether it is a MSGACK with no other fault than that."""
    found = error.packet, error.kind, error.missing
    return found == (wire.Msgack.NAME, Fault.MISSING_PROPERTY, ("message_id",))


def _refusal_for(connection: Connection, error: wire.MalformedPacket) -> Refusal:
    why = f"malformed packet: {error}"
    if connection.state == "accepted" and error.packet == wire.Connect.NAME:
        return ConnectRefusal(wire.ConnackReason.MALFORMED_PACKET, why)  # CONN-4, CONN-13
    return Refusal(why)
