"""Faults against the WIRE rules."""

import os

from ..base import Ending, Plain
from ..catalog import fault, subtle
from ..wire import MIB, BadText, Malformed, Packet, Reason, Type


@fault("WIRE-1")
class PingrespWithBody(Plain):
    """PINGRESP carries one stray byte."""

    def encode_body(self, packet):
        return b"\0" if packet.type is Type.PINGRESP else super().encode_body(packet)


@subtle("WIRE-1")
class OverLong127(Plain):
    """Writes a length of exactly 127 in two bytes."""

    def encode_varint(self, value):
        return b"\xff\x00" if value == 127 else super().encode_varint(value)


@subtle("WIRE-1")
class StringLengthInCharacters(Plain):
    """Writes the length of a string in characters, not bytes."""

    def encode_string(self, text):
        return self.encode_varint(len(text)) + text.encode()


@subtle("WIRE-1")
class RefusalCodeOutsideTable(Plain):
    """Refuses with DISCONNECT 129, a code that only CONNACK has."""

    def refuse(self, link):
        self.send(link, Packet(Type.DISCONNECT, reason=Reason.MALFORMED))
        self.close(link, Ending.REFUSAL)


@fault("WIRE-2")
class ShortPacketMustArriveWhole(Plain):
    """Refuses a packet of under 128 bytes whose body takes more than one read."""

    def on_unfinished_body(self, link, size):
        if size < 128:
            raise Malformed("short read")


@fault("WIRE-2")
class LengthMustArriveWhole(Plain):
    """Refuses a packet that is cut between two bytes of its length."""

    def on_unfinished_header(self, link):
        if len(link.inbox) > 1:
            raise Malformed("short read")


@subtle("WIRE-2")
class TrailingFirstByteLost(Plain):
    """Forgets a packet's first byte when it ends a read that held whole packets before it."""

    def on_bytes(self, link, data):
        super().on_bytes(link, data)
        if len(data) > 1 and len(link.inbox) == 1:
            link.inbox.clear()


@subtle("WIRE-2")
class SixteenPacketsPerRead(Plain):
    """Serves at most 16 packets of a read; the rest wait until more bytes come."""

    def on_bytes(self, link, data):
        self.budget = 16
        super().on_bytes(link, data)

    def serve_next(self, link):
        self.budget -= 1
        return self.budget >= 0 and super().serve_next(link)


@fault("WIRE-3")
class TwoByteLengthsOnly(Plain):
    """Refuses packets whose length takes three or four bytes."""

    max_packet = 3 + 16383


@subtle("WIRE-3")
class MaxPacketOneShort(Plain):
    """The largest packet it accepts is one byte short of 4 MiB."""

    max_packet = 4 * MIB - 1


@subtle("WIRE-3")
class ZeroGroupTakenAsOverLong(Plain):
    """Takes a length with a zero middle group, such as 16,384, for an over-long one."""

    def read_packet_length(self, cursor):
        start = cursor.position
        length = super().read_packet_length(cursor)
        if 0x80 in cursor.data[start + 1 : cursor.position]:
            raise Malformed("over-long varint")
        return length


@fault("WIRE-3")
class TwoByteStringLengthsOnly(Plain):
    """Refuses strings whose length takes three bytes."""

    def read_string_length(self, cursor):
        length = super().read_string_length(cursor)
        if length > 16383:
            raise Malformed("string too long")
        return length


@fault("WIRE-4")
class AscendingPropertiesOnly(Plain):
    """Refuses properties that are not in ascending order."""

    def check_property_ids(self, packet, ids):
        super().check_property_ids(packet, ids)
        if ids != sorted(ids):
            raise Malformed("properties out of order")


@subtle("WIRE-4")
class TimeoutOnlyReadFirst(Plain):
    """Overlooks a Timeout that is not the first property."""

    def read_properties(self, cursor, packet, allowed):
        values = super().read_properties(cursor, packet, allowed)
        if "timeout" in list(values)[1:]:
            del values["timeout"]
        return values


@subtle("WIRE-4")
class ReqackStateMustComeAfterId(Plain):
    """Refuses a REQACK whose RequestState precedes its PacketId."""

    def check_property_ids(self, packet, ids):
        super().check_property_ids(packet, ids)
        if 0x2D in ids and 0x09 in ids[ids.index(0x2D) :]:
            raise Malformed("properties out of order")


@fault("WIRE-5")
class ExitsOnMalformed(Plain):
    """The process exits on a malformed packet."""

    def on_malformed(self, link, first_byte, error):
        os._exit(70)


@fault("WIRE-5")
class MalformedDropsEveryone(Plain):
    """A malformed packet ends the connections of all clients."""

    def on_malformed(self, link, first_byte, error):
        super().on_malformed(link, first_byte, error)
        for other in list(self.clients.values()):
            self.close(other, Ending.DROP)


@subtle("WIRE-5")
class BadTextWipesSubscriptions(Plain):
    """Bad UTF-8, and no other malformation, ends the subscriptions of all clients."""

    def on_malformed(self, link, first_byte, error):
        super().on_malformed(link, first_byte, error)
        if isinstance(error, BadText):
            for other in self.clients.values():
                other.filters.clear()


@subtle("WIRE-5")
class DirtyBufferReused(Plain):
    """The unfinished packet of a dropped connection is left in the next connection's buffer."""

    leftover = b""

    def hang_up(self, link, ending):
        super().hang_up(link, ending)
        if ending is Ending.DROP and link.inbox:
            self.leftover = bytes(link.inbox)

    def on_open(self, link):
        super().on_open(link)
        link.inbox += self.leftover
        self.leftover = b""


@fault("WIRE-6")
class SkipsMalformed(Plain):
    """Skips a client's malformed packet and keeps the connection, unless the framing is lost."""

    def on_malformed(self, link, first_byte, error):
        if not link.is_connected:
            super().on_malformed(link, first_byte, error)

    def on_lost_framing(self, link, first_byte, error):
        super().on_malformed(link, first_byte, error)


@fault("WIRE-6")
class SkipsForbidden(Plain):
    """Skips the packets that a client may not send."""

    def on_forbidden(self, link, packet):
        pass


@fault("WIRE-6")
class SkipsClientMsgack(Plain):
    """Skips a client's MSGACK instead of refusing it."""

    def on_forbidden(self, link, packet):
        if packet.type is not Type.MSGACK:
            super().on_forbidden(link, packet)


@subtle("WIRE-6")
class AcceptsOverLongLength(Plain):
    """Accepts an over-long Remaining Length."""

    def read_packet_length(self, cursor):
        return self.read_varint(cursor, shortest=False)


@subtle("WIRE-6")
class ActsOnStartOfBadBulk(Plain):
    """Acts on the packets of a BULK up to the malformed one, and only then refuses."""

    def read_bulk(self, cursor):
        try:
            yield from super().read_bulk(cursor)
        except Malformed:
            cursor.take(cursor.left)
            yield Packet(Type.CONNACK)  # forbidden, so it is refused in its turn
