"""From bytes to events: framing, BULK, and the fast path for packets with a known route."""

from collections.abc import Callable
from typing import get_args

from tbus.codec import wire
from tbus.codec.runtime import Fault

from .connection import Connection, Route, RouteKey
from .context import Context
from .lifecycle import ConnectRefusal, Lifecycle, Refusal

_SMALL_PARTIAL = 64 * 1024  # not worth counting
_CONNECT_OVERHEAD = 16
_NOT_IN_A_BULK = {each.TYPE for each in get_args(wire.Packet) if each.NAME in wire.Bulk.EXCLUDED}
Opener = Callable[[Connection, wire.Publish], tuple[wire.Publish, bytes] | None]


class Intake:
    def __init__(self, context: Context, lifecycle: Lifecycle) -> None:
        self._codec = context.codec
        self._routes = context.routes
        self._scanner = context.scanner
        self._log = context.log
        self._lifecycle = lifecycle
        self._meter = context.meter
        self._settings = context.settings
        self._partials: dict[Connection, int] = {}  # the large ones' sizes, oldest first
        self._partials_size = 0
        # Hook: by a `$` topic, what gives the PUBLISH that one on that topic stands for, if any.
        self.envelopes: dict[str | None, Opener] = {}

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
            end = self._serve(connection, data, 0, connection.max_packet)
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
        body = end = self._codec.body_start(frame, 0)
        while end < len(frame):
            before = end
            for key, start, end in self._scanner.runs(frame, before, len(frame)):
                route = connection.routes.get(key) if key else None
                if route is None or route.carry:
                    self._check_enclosed(connection, frame, start, end)
            if end == before:
                raise Refusal("malformed packet: a BULK holds a cut-off packet or a bad length")
        self._serve(connection, frame, body, len(frame))

    def _check_enclosed(self, connection: Connection, bulk: bytes, start: int, stop: int) -> None:
        while start < stop:
            if self._codec.packet_type(bulk, start) in _NOT_IN_A_BULK:
                excluded = " or a ".join(wire.Bulk.EXCLUDED)
                raise Refusal(f"malformed packet: a BULK holds a {excluded}")
            end = self._codec.frame_end(bulk, start)
            self._decode(connection, bulk[start:end])
            start = end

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

    def _serve(self, connection: Connection, data: bytes, stop: int, max_packet: int) -> int:
        """Serve the whole packets from `stop` on, and say where they end."""
        before = None
        while before != stop < len(data) and connection.state != "closed":
            before = stop
            for key, start, stop in self._scanner.runs(data, before, max_packet):
                route = connection.routes.get(key) if key else None
                if route is None:
                    route, start = self._find_route(connection, key, data, start, stop)
                if route is None or start == stop:
                    continue
                if route.carry is None:
                    frames = data[start:stop]
                    for target in route.targets:
                        target.send(frames, route.priority)
                    if self._meter:
                        self._meter.passed(connection, route, data, start, stop)
                elif (start := route.carry(connection, route, data, start, stop)) < stop:
                    self._find_route(connection, None, data, start, stop)
        return stop

    def _find_route(
        self, connection: Connection, key: RouteKey | None, data: bytes, start: int, stop: int
    ) -> tuple[Route | None, int]:
        """Decode and serve packets until one shows the route for `key`, and say where it ends."""
        while start < stop and connection.state != "closed":
            end = self._codec.frame_end(data, start)
            route, start = self._dispatch(connection, data[start:end]), end
            # A log of each packet needs each packet decoded.
            if route and key and not self._log.debugging:
                self._routes.remember(connection.routes, key, route)
                return route, start
        return None, start

    def _dispatch(self, connection: Connection, frame: bytes) -> Route | None:
        packet = None
        if self._codec.packet_type(frame, 0) == wire.Bulk.TYPE:
            # Only its header is decoded here, so that its content can take the fast path.
            _, length_offset = self._codec.length_field
            event = self._codec.decode(frame[:length_offset] + self._codec.encode_varint(0)).NAME
        elif (packet := self._decode(connection, frame)) is None:
            return None
        elif self.envelopes and isinstance(packet, wire.Publish) and packet.topic in self.envelopes:
            if inner := self.envelopes[packet.topic](connection, packet):
                self._fire(connection, _event_for(inner[0]), *inner)
            return None  # the route of what it holds is not the envelope's
        else:
            event = _event_for(packet)
        return self._fire(connection, event, packet, frame)

    def _fire(
        self, connection: Connection, event: str, packet: wire.Packet | None, frame: bytes
    ) -> Route | None:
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
