"""WIRE rules: bytes to packets, packets to handlers, and the way back."""

import logging

from ..wire import MIB, Codec, Cursor, Malformed, Packet, Reason, Truncated, Type
from .link import Ending, Urgency

log = logging.getLogger("broker")

CLIENT_HANDLERS = {
    Type.PUBLISH: "on_publish",
    Type.REQACK: "on_reqack",
    Type.BULK: "on_bulk",
    Type.SUBSCRIBE: "on_subscribe",
    Type.UNSUBSCRIBE: "on_unsubscribe",
    Type.PINGREQ: "on_pingreq",
    Type.DISCONNECT: "on_disconnect",
}
NEIGHBOUR_HANDLERS = CLIENT_HANDLERS | {
    Type.MSGACK: "on_msgack",
    Type.REQACK: "on_neighbour_reqack",
    Type.SUBSCRIBE: "on_neighbour_subscribe",
    Type.SUBACK: "ignore",
    Type.PINGRESP: "ignore",
}


class Framing(Codec):
    max_packet = 16 * MIB

    def __init__(self, loop, options):
        self.loop = loop
        self.options = options
        self.setup()

    def setup(self):
        """Creates a layer's state; every override calls super()."""

    def now(self):
        return self.loop.time()

    def later(self, seconds, callback, *args):
        return self.loop.call_later(seconds, callback, *args)

    def on_bytes(self, link, data):
        link.inbox += data
        while link.is_open and link.inbox and self.serve_next(link):
            pass

    def serve_next(self, link):
        """Serves the first packet of the inbox; false when that is still unfinished."""
        first_byte = link.inbox[0]
        try:
            body = self.take_body(link)
        except Malformed as error:
            link.inbox.clear()
            self.on_lost_framing(link, first_byte, error)
            return True
        if body is not None:
            self.on_frame(link, first_byte, body)
        return body is not None

    def take_body(self, link):
        header = Cursor(link.inbox[:5])
        header.byte()
        try:
            length = self.read_packet_length(header)
        except Truncated:
            return self.on_unfinished_header(link)
        size = header.position + length
        if size > self.max_packet:
            raise Malformed("packet too large")
        if len(link.inbox) < size:
            return self.on_unfinished_body(link, size)
        body = link.inbox[header.position : size]
        del link.inbox[:size]
        return body

    def on_unfinished_header(self, link):
        return None

    def on_unfinished_body(self, link, size):
        return None

    def on_frame(self, link, first_byte, body):
        try:
            packet = self.decode(first_byte, body)
        except Malformed as error:
            self.on_malformed(link, first_byte, error)
        else:
            self.on_packet(link, packet)

    def on_lost_framing(self, link, first_byte, error):
        self.on_malformed(link, first_byte, error)

    def on_malformed(self, link, first_byte, error):
        log.warning("malformed packet from %s: %s", link.client_id, error)
        if link.is_connected:
            self.refuse(link)
        elif first_byte >> 4 == Type.CONNECT and not link.dialled_id:
            self.on_malformed_connect(link, first_byte)
        else:
            self.close(link, Ending.REFUSAL)

    def on_packet(self, link, packet):
        if link.is_connected:
            self.on_activity(link, packet)
            self.dispatch(link, packet)
        elif link.dialled_id:
            self.on_dial_answer(link, packet)
        elif packet.type is Type.CONNECT:
            self.on_connect(link, packet)
        else:
            self.on_packet_before_connect(link, packet)

    def dispatch(self, link, packet):
        handlers = NEIGHBOUR_HANDLERS if link.is_neighbour else CLIENT_HANDLERS
        getattr(self, handlers.get(packet.type, "on_forbidden"))(link, packet)

    def on_bulk(self, link, bulk):
        for packet in bulk.packets:
            if link.is_open:
                self.on_bulk_member(link, packet)

    def on_bulk_member(self, link, packet):
        self.dispatch(link, packet)

    def on_forbidden(self, link, packet):
        self.refuse(link)

    def ignore(self, link, packet):
        pass

    def refuse(self, link):
        self.send(link, Packet(Type.DISCONNECT, reason=Reason.UNSPECIFIED))
        self.close(link, Ending.REFUSAL)

    def send(self, link, packet):
        if link.is_open:
            self.transmit(link, packet)

    def transmit(self, link, packet):
        link.write(self.encode(packet), self.urgency(packet))

    def urgency(self, packet):
        if packet.type is not Type.PUBLISH:
            return Urgency.CONTROL
        return Urgency.PRIORITY if packet.priority else Urgency.NORMAL

    def on_congested(self, link):
        """The peer reads more slowly than the broker writes."""

    def on_drained(self, link):
        """A congested peer has taken some of its backlog. Overrides must not send at once."""
