"""Other answers to the choices of REQ-10."""

from ..base import SEPARATOR, Plain, reqack
from ..catalog import variant
from ..wire import State

TOKEN_PREFIX = "token-"


@variant("REQ-10")
class RequestToOneSubscriber(Plain):
    """A request goes to one matching subscriber, each in turn."""

    turn = 0

    def recipients(self, sender, packet):
        everyone = super().recipients(sender, packet)
        if not (packet.request and everyone):
            return everyone
        self.turn += 1
        return [everyone[self.turn % len(everyone)]]


@variant("REQ-10")
class BareDestination(Plain):
    """A local ResponseDestination is just the client id, unless that could be misread."""

    def local_destination(self, owner):
        return super().local_destination(owner) if SEPARATOR in owner else owner

    def owner_of(self, destination):
        return super().owner_of(destination) if SEPARATOR in destination else destination


@variant("REQ-10")
class OpaqueDestination(Plain):
    """A local ResponseDestination is a token that does not reveal the client id."""

    def setup(self):
        super().setup()
        self.tokens = {}
        self.token_owners = {}

    def local_destination(self, owner):
        token = self.tokens.setdefault(owner, f"{TOKEN_PREFIX}{len(self.tokens)}")
        self.token_owners[token] = owner
        return token

    def owner_of(self, destination):
        return self.token_owners.get(destination) or super().owner_of(destination)


@variant("REQ-10")
class PacketIdZeroRefused(Plain):
    """Refuses a client's request with PacketId 0."""

    def on_request(self, link, packet):
        if packet.packet_id == 0:
            self.refuse(link)
        else:
            super().on_request(link, packet)


@variant("REQ-10")
class OpenPacketIdWins(Plain):
    """Ignores a request whose PacketId is still open."""

    evicted = frozenset()

    def evict(self, victim, arriving):
        super().evict(victim, arriving)
        # A forwarded request lives on here, but its client has been told that it ended (REQ-3).
        if victim.request and victim.request.neighbours:
            self.evicted |= {victim.request}

    def on_request(self, link, packet):
        older = self.find_request(link.client_id, packet.packet_id)
        if older is None or older in self.evicted:
            super().on_request(link, packet)


@variant("REQ-10")
class OpenPacketIdReplacedSilently(Plain):
    """A request replaces an open one with its PacketId, and no one is told."""

    def supersede(self, owner, packet_id):
        if older := self.find_request(owner, packet_id):
            self.finish_request(older)


@variant("REQ-10")
class ClientReqackRefused(Plain):
    """Refuses a client's REQACK 2 or 10."""

    def on_reqack(self, link, packet):
        if packet.request_state in (State.DELIVERED, State.DELETED):
            self.refuse(link)
        else:
            super().on_reqack(link, packet)


@variant("REQ-10")
class CleanStartSparesDelivered(Plain):
    """CleanStart leaves requests that were delivered open."""

    def clean_delivered_requests(self, owner):
        pass


@variant("REQ-10")
class CancelToAllSubscribers(Plain):
    """A cancel reaches every matching subscriber, whether it got the request or not."""

    def cancel_recipients(self, request):
        return self.subscribers(request.packet.topic)


@variant("REQ-10")
class RequesterToldOfDelivery(Plain):
    """The requester gets REQACK 2 when its request is delivered, here or by a neighbour."""

    def on_request_delivered(self, request, links):
        super().on_request_delivered(request, links)
        self.report_delivery(request)

    def on_delivered_by_neighbour(self, owner, packet_id):
        super().on_delivered_by_neighbour(owner, packet_id)
        if request := self.find_request(owner, packet_id):
            self.report_delivery(request)

    def report_delivery(self, request):
        if requester := self.online(request.owner):
            self.send(requester, reqack(request.packet, State.DELIVERED))


@variant("REQ-10", needs_timer=True)
class UntimedRequestsBrief(Plain):
    """A request without Timeout stays open for 1 s."""

    untimed_request_seconds = 1


@variant("REQ-10", needs_timer=True)
class UntimedRequestsLinger(Plain):
    """A request without Timeout stays open for an hour."""

    untimed_request_seconds = 3600


@variant("REQ-10")
class NoMsgackForIdZero(Plain):
    """Takes PacketId 0 on a neighbour's message for no PacketId."""

    def acknowledge_message(self, link, packet):
        if packet.packet_id:
            super().acknowledge_message(link, packet)
