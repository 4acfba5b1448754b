"""Faults against the MESH rules on requests, responses and cancels."""

from ..base import SEPARATOR, Plain
from ..catalog import fault, subtle


@fault("MESH-5")
class DeliveredRequestForwarded(Plain):
    """A request is forwarded although a local subscriber got it."""

    def should_forward_request(self, request, reached):
        return True


@fault("MESH-5")
class NoDeliveredReqack(Plain):
    """Delivers a neighbour's request without answering REQACK 2."""

    def acknowledge_request(self, link, packet):
        pass


@subtle("MESH-5")
class RequestToFirstNeighbourOnly(Plain):
    """A request is forwarded only to the first neighbour."""

    def forward_targets(self, packet):
        targets = super().forward_targets(packet)
        return targets[:1] if packet.request else targets


@subtle("MESH-5")
class DeliveredReqackIgnoresOwner(Plain):
    """REQACK 2 deletes every client's stored request with that PacketId."""

    def on_delivered_by_neighbour(self, owner, packet_id):
        for item in list(self.stored):
            super().on_delivered_by_neighbour(item.owner, packet_id)


@fault("MESH-7")
class ForwardedDestinationUnprefixed(Plain):
    """The ResponseDestination of a forwarded request is the bare client id."""

    def for_neighbours(self, request):
        return request.packet.but(response_destination=request.owner)

    def owner_of(self, destination):
        if self.origin_of(destination):
            return None
        return super().owner_of(destination) or destination


@subtle("MESH-7")
class OriginCutAtLastSeparator(Plain):
    """A response for a neighbour's client whose id contains the separator is lost."""

    def origin_of(self, destination):
        return self.neighbours.get(destination.rpartition(SEPARATOR)[0])


@subtle("MESH-7")
class ResponseToFirstNeighbour(Plain):
    """A response for any neighbour's client goes to the first neighbour."""

    def origin_of(self, destination):
        return super().origin_of(destination) and next(iter(self.neighbours.values()))


@fault("MESH-8")
class CancelNotForwarded(Plain):
    """A cancel does not follow its request to the neighbours."""

    def forward_cancel(self, request):
        pass


@fault("MESH-8")
class NeighbourCancelIgnored(Plain):
    """A neighbour's cancel is not handed to the subscribers."""

    def on_neighbour_cancel(self, packet):
        pass


@subtle("MESH-8")
class CancelStopsAfterDeliveredReqack(Plain):
    """A cancel is no longer forwarded once a neighbour has answered REQACK 2."""

    def on_delivered_by_neighbour(self, owner, packet_id):
        super().on_delivered_by_neighbour(owner, packet_id)
        if request := self.find_request(owner, packet_id):
            request.neighbours.clear()


@subtle("MESH-8")
class CancelMissesLateNeighbour(Plain):
    """A cancel does not reach a neighbour that got the request only by subscribing."""

    def offer_request(self, link, request):
        self.send(link, self.for_neighbours(request))
