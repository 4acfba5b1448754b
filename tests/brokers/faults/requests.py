"""Faults against the REQ rules on requests and their responses."""

from ..base import SEPARATOR, Ending, Item, Plain
from ..catalog import fault, subtle


@fault("REQ-1")
class NoResponseDestination(Plain):
    """A live request arrives without a ResponseDestination."""

    def send_live(self, link, packet):
        super().send_live(link, packet.but(response_destination=None) if packet.request else packet)


@subtle("REQ-1")
class StoredRequestLacksDestination(Plain):
    """A stored request arrives without a ResponseDestination."""

    def send_stored(self, link, item):
        packet = item.packet
        self.send(link, packet.but(response_destination=None) if packet.request else packet)


@subtle("REQ-1")
class RequestsSkipWildcards(Plain):
    """A live request reaches only subscribers with an exact filter."""

    def recipients(self, sender, packet):
        everyone = super().recipients(sender, packet)
        return [link for link in everyone if not packet.request or packet.topic in link.filters]


@fault("REQ-2")
class ResponseBroadcast(Plain):
    """A response also goes to the clients that neither asked nor answered."""

    def on_response(self, link, response):
        self.responder = link
        super().on_response(link, response)

    def return_response(self, request, response):
        super().return_response(request, response)
        for link in self.clients.values():
            if link is not self.responder and link.client_id != request.owner:
                self.send(link, response)


@subtle("REQ-2")
class SeparatorInIdLosesResponse(Plain):
    """A requester whose id contains `/` gets no response from a local subscriber."""

    def on_response(self, link, response):
        owner = self.owner_of(response.response_destination) or ""
        if link.is_neighbour or SEPARATOR not in owner:
            super().on_response(link, response)


@subtle("REQ-2")
class EmptyResponseLost(Plain):
    """A response without a payload is lost."""

    def return_response(self, request, response):
        if response.payload:
            super().return_response(request, response)


@fault("REQ-3")
class KeyedByPacketIdAlone(Plain):
    """Two clients' requests with one PacketId count as the same request."""

    def request_key(self, owner, packet_id):
        return packet_id


@subtle("REQ-3")
class KeyedByLowByte(Plain):
    """A client's requests whose PacketIds share their low byte count as the same request."""

    def request_key(self, owner, packet_id):
        return (owner, packet_id & 0xFF)


@subtle("REQ-3")
class HighestPacketIdReserved(Plain):
    """A request with PacketId 65,535 is lost."""

    def on_request(self, link, packet):
        if packet.packet_id != 0xFFFF:
            super().on_request(link, packet)


@subtle("REQ-3", needs_timer=True)
class StaleRequestTimer(Plain):
    """The timer of an ended request runs on and ends the next one with its number."""

    def stop_request_timer(self, request):
        pass

    def expire_request(self, request):
        super().expire_request(self.find_request(request.owner, request.packet_id) or request)


@subtle("REQ-3")
class CanceledNumberStaysBlocked(Plain):
    """A request is lost if its client has canceled one with that PacketId on this connection."""

    blocked = frozenset()

    def on_cancel(self, link, packet):
        if self.find_request(link.client_id, packet.packet_id):
            self.blocked |= {(link, packet.packet_id)}
        super().on_cancel(link, packet)

    def on_request(self, link, packet):
        if (link, packet.packet_id) not in self.blocked:
            super().on_request(link, packet)


@fault("REQ-6")
class OfflineResponseLost(Plain):
    """A response for an offline requester is dropped."""

    def store_response(self, request, response):
        pass


@fault("REQ-6")
class StoredResponseRepeated(Plain):
    """A stored response is delivered again on every reconnect."""

    def retire_delivered(self, item):
        if not item.packet.response:
            super().retire_delivered(item)


@fault("REQ-6")
class StoredResponseBeforeConnack(Plain):
    """Stored responses come before the CONNACK."""

    def admit_client(self, link, connect):
        if not connect.clean_start:
            self.resume(link)
        super().admit_client(link, connect)


@subtle("REQ-6")
class DropForgetsDeliveredRequests(Plain):
    """A response is not stored if the requester's socket dropped after the request's delivery."""

    def release_client(self, link, ending):
        super().release_client(link, ending)
        for request in list(self.requests.values()):
            if ending is Ending.DROP and request.owner == link.client_id and request.receivers:
                self.end_request(request)


@subtle("REQ-6", needs_timer=True)
class ResponseRestartsTimeout(Plain):
    """A stored response is kept for the whole Timeout, counted from the response."""

    def store_response(self, request, response):
        self.store(Item(response, request.owner, self.now() + request.packet.timeout))


@fault("REQ-8")
class EveryResponseDelivered(Plain):
    """An online requester gets responses to answered, canceled, expired and unknown requests."""

    def on_stray_response(self, link, owner, response):
        if requester := self.online(owner):
            self.send(requester, response)


@fault("REQ-8")
class StrayResponseRefused(Plain):
    """A client is disconnected for a response to a request that is not open."""

    def on_stray_response(self, link, owner, response):
        if not link.is_neighbour:
            self.refuse(link)


@subtle("REQ-8", needs_timer=True)
class ResponseAfterExpiry(Plain):
    """The first response to an expired request still reaches an online requester."""

    def expire_request(self, request):
        request.receivers.clear()
        request.neighbours.clear()

    def store_response(self, request, response):
        if self.now() < request.deadline:
            super().store_response(request, response)


@fault("REQ-9")
class ResponseRedirected(Plain):
    """A ResponseDestination in a client's request is kept, and the response goes there."""

    def addressed(self, owner, packet):
        return packet if packet.response_destination else super().addressed(owner, packet)

    def on_response(self, link, response):
        destination = response.response_destination
        target = self.online(self.owner_of(destination) or destination)
        for request in self.requests.values():
            seen = (request.packet.response_destination, request.packet_id)
            if target and seen == (destination, response.packet_id):
                self.finish_request(request)
                self.send(target, response)
                return
        super().on_response(link, response)
