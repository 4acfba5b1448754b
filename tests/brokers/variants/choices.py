"""One other answer to each FREE choice that concerns neither requests nor queueing."""

import math

from ..base import Ending, Plain
from ..catalog import variant
from ..wire import MIB, Packet, Reason, Type

CONNECT_RESERVED_BITS = 0x0C


@variant("WIRE-7")
class DescendingProperties(Plain):
    """Writes properties in descending id order."""

    def encode_properties(self, packet, allowed):
        return super().encode_properties(packet, allowed[::-1])


@variant("WIRE-7")
class ReasonStringsEverywhere(Plain):
    """Sends a long, non-ASCII ReasonString with every reason code, success included."""

    def transmit(self, link, packet):
        if packet.reason is not None:
            packet = packet.but(
                reason_string=packet.reason_string or f"důvod {packet.reason:d} " * 20
            )
        super().transmit(link, packet)


@variant("WIRE-7")
class SmallestMaxPacket(Plain):
    """Accepts packets of up to exactly 4 MiB."""

    max_packet = 4 * MIB


@variant("WIRE-7")
class NoMaxPacket(Plain):
    """Accepts every length that a varint can hold."""

    max_packet = math.inf


@variant("CONN-13")
class FullNamesNoNeighbours(Plain):
    """CONNACK 131 has no ServerReference."""

    def rejection(self, reason):
        return super().rejection(reason).but(server_reference=None)


@variant("CONN-13")
class LimitBeforeDuplicate(Plain):
    """Answers 131 when both 131 and 132 apply."""

    def connect_reason(self, connect):
        reason = super().connect_reason(connect)
        if reason == Reason.ID_IN_USE and not self.has_place_for(connect):
            return Reason.CLIENT_LIMIT
        return reason


@variant("CONN-13")
class ReservedConnectFlagCloses(Plain):
    """Closes on a CONNECT with a reserved flag without any answer."""

    def on_malformed_connect(self, link, first_byte):
        if first_byte & CONNECT_RESERVED_BITS:
            self.close(link, Ending.TURNED_AWAY)
        else:
            super().on_malformed_connect(link, first_byte)


@variant("CONN-13")
class ReservedConnectFlagIgnored(Plain):
    """Admits a CONNECT with a reserved flag."""

    def decode_first_byte(self, first_byte):
        if first_byte >> 4 == Type.CONNECT:
            first_byte &= ~CONNECT_RESERVED_BITS
        return super().decode_first_byte(first_byte)


@variant("CONN-14", needs_timer=True)
class BytesRestartKeepAlive(Plain):
    """Any byte from a connected peer restarts its keep-alive."""

    def on_bytes(self, link, data):
        if link.is_connected:
            self.restart_keep_alive(link)
        super().on_bytes(link, data)


@variant("SUB-9")
class WildcardExcludesParent(Plain):
    """`a/#` does not match `a`."""

    def is_parent(self, prefix, topic):
        return False


@variant("SUB-9")
class WildcardMatchesDollar(Plain):
    """`#` matches topics that start with `$`."""

    def matches_lone_wildcard(self, topic):
        return True


@variant("SUB-10")
class OffersWatching(Plain):
    """Copies its clients' messages and requests to `$watch/` filters."""

    def send_suback(self, link, packet_id, reason):
        suback = Packet(Type.SUBACK, packet_id=packet_id, reason=reason)
        newest = link.filters[-1] if link.filters else ""  # a neighbour holds none
        if reason == Reason.SUCCESS and newest.startswith("$watch/"):
            return self.send(link, suback.but(reason_string="watching"))
        return super().send_suback(link, packet_id, reason)

    def deliver(self, sender, packet):
        copy = packet.but(topic="$watch/" + packet.topic, request=False, timeout=None)
        for link in self.subscribers(copy.topic):
            if any(each.startswith("$watch/") for each in self.matching_filters(link, copy.topic)):
                self.send_live(link, copy.but(response_destination=None))
        return super().deliver(sender, packet)


@variant("SUB-11")
class OffersListening(Plain):
    """A live request comes to a listener without ResponseDestination, and counts as not taken."""

    def recipients(self, sender, packet):
        recipients = super().recipients(sender, packet)
        for link in list(recipients) if packet.request else ():
            filters = self.matching_filters(link, packet.topic)
            if all("$listen/" + each in link.filters for each in filters):
                self.send_live(link, packet.but(response_destination=None))
                recipients.remove(link)
        return recipients


@variant("SUB-12")
class LabelsEverything(Plain):
    """Every live message to a client that holds `$SYS/labels` has an empty label."""

    def send_live(self, link, packet):
        if "$SYS/labels" in link.filters:
            packet = packet.but(topic="$for//" + packet.topic)
        super().send_live(link, packet)


@variant("MSG-8")
class OwnMessagesWithheld(Plain):
    """A publisher does not get its own live messages and requests."""

    def recipients(self, sender, packet):
        return [link for link in super().recipients(sender, packet) if link is not sender]


@variant("MSG-8")
class ClientPacketIdKept(Plain):
    """The PacketId of a client's plain message reaches local subscribers."""

    def without_client_packet_id(self, packet):
        return packet


@variant("MSG-8")
class TimeoutRemoved(Plain):
    """Passes no Timeout on, to clients or neighbours."""

    def transmit(self, link, packet):
        super().transmit(link, packet.but(timeout=None))


@variant("MSG-8")
class TimeoutCountedDown(Plain):
    """A stored item arrives with the time it has left as its Timeout."""

    def send_stored(self, link, item):
        left = max(1, int(item.deadline - self.now()))
        self.send(link, item.packet.but(timeout=item.packet.timeout and left))


@variant("MSG-8")
class ClientBulkOnlyPublish(Plain):
    """Refuses a client's BULK that holds anything but PUBLISH."""

    def on_bulk(self, link, bulk):
        if link.is_neighbour or all(packet.type is Type.PUBLISH for packet in bulk.packets):
            super().on_bulk(link, bulk)
        else:
            self.refuse(link)


@variant("STORE-10")
class DropsNewest(Plain):
    """Of equal items it drops the newest, which is the arriving one."""

    def choose_victim(self, arriving):
        return min(reversed(self.stored), key=self.worth)


@variant("STORE-10")
class DropsNewestStored(Plain):
    """Of equal items it drops the newest one that was stored already."""

    def choose_victim(self, arriving):
        return min(reversed(self.stored), key=lambda item: (self.worth(item), item is arriving))


@variant("STORE-11")
class SaysItsRoom(Plain):
    """Answers a request to `$SYS/store`, and names no limit in bytes."""

    def on_request(self, link, packet):
        if packet.topic != "$SYS/store":
            return super().on_request(link, packet)
        room = b'{"free_items": %d}' % (self.limit - self.item_count())
        response = packet.but(request=False, response=True, topic=None, timeout=None, payload=room)
        self.send(link, response.but(response_destination=link.client_id))


@variant("MESH-11")
class MsgackWithoutId(Plain):
    """A delivered message without PacketId gets a MSGACK without MessageId."""

    def acknowledge_message(self, link, packet):
        self.send(link, Packet(Type.MSGACK, message_id=packet.packet_id, topic=packet.topic))


@variant("MESH-11")
class SubackToNeighbours(Plain):
    """A neighbour's SUBSCRIBE gets a SUBACK."""

    def on_neighbour_subscribe(self, link, packet):
        is_valid = self.is_valid_filter(packet.topic_filter)
        reason = Reason.SUCCESS if is_valid else Reason.INVALID_FILTER
        self.send_suback(link, packet.packet_id, reason)
        super().on_neighbour_subscribe(link, packet)


@variant("MESH-11")
class NoNeighbourKeepAlive(Plain):
    """Joins with keep-alive 0 and never pings."""

    neighbour_keep_alive = 0


@variant("MESH-11", needs_timer=True)
class PingsEveryNeighbour(Plain):
    """Joins with keep-alive 2, and pings each second, whichever side connected."""

    neighbour_keep_alive = 2

    def admit_neighbour(self, link):
        super().admit_neighbour(link)
        self.schedule_ping(link)


@variant("MESH-12")
class DropsNeighboursInvalidTopic(Plain):
    """Drops a neighbour's PUBLISH with an invalid topic, and keeps the link."""

    def on_invalid_topic(self, link, packet):
        if not link.is_neighbour:
            super().on_invalid_topic(link, packet)
