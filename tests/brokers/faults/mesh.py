"""Faults against the MESH rules on membership, messages and subscriptions."""

from ..base import Ending, Plain
from ..catalog import fault, subtle
from ..wire import Type


@fault("MESH-1")
class NeighboursNotListed(Plain):
    """CONNACK never lists the other neighbours."""

    def listed_neighbours(self):
        return []


@subtle("MESH-1")
class JoinsFirstListedOnly(Plain):
    """When joining, it connects only to the first broker in ServerReference."""

    def dial_listed(self, broker_ids):
        super().dial_listed(broker_ids[:1])


@subtle("MESH-1")
class DialledNeighboursNotListed(Plain):
    """CONNACK leaves out the neighbours that this broker connected to itself."""

    def listed_neighbours(self):
        return [broker_id for broker_id, link in self.neighbours.items() if not link.dialled_id]


@subtle("MESH-1", needs_timer=True)
class LostNeighbourStillListed(Plain):
    """CONNACK goes on listing neighbours that have left."""

    lost = ()

    def release_neighbour(self, link):
        super().release_neighbour(link)
        self.lost += (link.client_id,)

    def admit_neighbour(self, link):
        self.lost = tuple(each for each in self.lost if each != link.client_id)
        super().admit_neighbour(link)

    def listed_neighbours(self):
        return [*super().listed_neighbours(), *self.lost]


@fault("MESH-2")
class DeliveredMessageNotForwarded(Plain):
    """A message that reached a local subscriber is not forwarded."""

    def forward_message(self, packet, item, reached):
        if not reached:
            super().forward_message(packet, item, reached)


@fault("MESH-2")
class NeighbourMessageRelayed(Plain):
    """A neighbour's message that found no subscriber is passed on to the other neighbours."""

    def on_undelivered_neighbour_message(self, link, packet):
        for other in self.neighbours.values():
            if other is not link:
                self.send(other, packet.but(packet_id=None))


@subtle("MESH-2")
class NeighbourMessageStored(Plain):
    """A neighbour's message with a Timeout that found no subscriber is stored."""

    def on_undelivered_neighbour_message(self, link, packet):
        if packet.timeout:
            self.store_message(link, packet.but(packet_id=None))


@fault("MESH-3")
class MsgackIgnored(Plain):
    """MSGACK deletes nothing."""

    def on_msgack(self, link, msgack):
        pass


@subtle("MESH-3")
class MsgackDeletesWholeTopic(Plain):
    """MSGACK deletes every stored message with its Topic."""

    def is_acknowledged(self, item, msgack):
        return item.is_message and item.packet.topic == msgack.topic


@subtle("MESH-3")
class UnstoredMessageNumbered(Plain):
    """A message with a Timeout is forwarded with a PacketId even when it was not stored."""

    def forward_message(self, packet, item, reached):
        if packet.timeout and not item:
            self.forward(packet.but(packet_id=self.next_message_id()))
        else:
            super().forward_message(packet, item, reached)


@fault("MESH-4")
class NoMsgack(Plain):
    """Never sends MSGACK."""

    def acknowledge_message(self, link, packet):
        pass


@fault("MESH-4")
class MsgackWithoutDelivery(Plain):
    """Sends MSGACK for a message that reached no subscriber."""

    def on_undelivered_neighbour_message(self, link, packet):
        self.acknowledge_message(link, packet)


@fault("MESH-6")
class SubscribeNotForwarded(Plain):
    """A client's SUBSCRIBE is not forwarded."""

    def forward_subscribe(self, packet):
        pass


@fault("MESH-6")
class UnsubscribeForwarded(Plain):
    """A client's UNSUBSCRIBE is forwarded."""

    def on_unsubscribe(self, link, packet):
        super().on_unsubscribe(link, packet)
        if not link.is_neighbour:
            self.forward(packet)


@fault("MESH-6")
class NeighbourSubscribeRegisters(Plain):
    """After a neighbour's SUBSCRIBE, matching messages count as delivered and are not stored."""

    def on_neighbour_subscribe(self, link, packet):
        super().on_neighbour_subscribe(link, packet)
        self.add_filter(link, packet.topic_filter)

    def should_store(self, packet, reached):
        topic = packet.topic
        remote = [link for link in self.neighbours.values() if self.matching_filters(link, topic)]
        return super().should_store(packet, reached + remote)


@subtle("MESH-6")
class OfferedMessageUnnumbered(Plain):
    """A stored message sent in answer to a neighbour's SUBSCRIBE has no PacketId."""

    def offer_message(self, link, item):
        self.send(link, item.packet)


@fault("MESH-9")
class NeighbourBulkRefused(Plain):
    """Refuses a BULK from a neighbour."""

    def on_bulk(self, link, bulk):
        if link.is_neighbour:
            self.refuse(link)
        else:
            super().on_bulk(link, bulk)


@subtle("MESH-9")
class NeighbourBulkSkipsReqack(Plain):
    """Skips a REQACK inside a neighbour's BULK."""

    def on_bulk_member(self, link, packet):
        if not (link.is_neighbour and packet.type is Type.REQACK):
            super().on_bulk_member(link, packet)


@fault("MESH-10")
class OfferDeletes(Plain):
    """An item sent in answer to a neighbour's SUBSCRIBE leaves the store at once."""

    def offer(self, link, item):
        super().offer(link, item)
        self.discard(item)


@fault("MESH-10")
class NeighbourLossDropsClients(Plain):
    """Losing a neighbour ends the connections of all clients."""

    def release_neighbour(self, link):
        super().release_neighbour(link)
        for client in list(self.clients.values()):
            self.close(client, Ending.DROP)


@subtle("MESH-10")
class OfferDeletesRequest(Plain):
    """A request sent in answer to a neighbour's SUBSCRIBE leaves the store at once."""

    def offer(self, link, item):
        super().offer(link, item)
        if item.packet.request:
            self.discard(item)
