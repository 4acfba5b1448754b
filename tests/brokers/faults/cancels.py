"""Faults against the REQ rules on canceling and CleanStart."""

from ..base import Plain
from ..catalog import fault, subtle


@fault("REQ-4")
class CancelNotAnnounced(Plain):
    """Subscribers are not told when a local client cancels."""

    def cancel_recipients(self, request):
        return [] if request.owner else super().cancel_recipients(request)


@subtle("REQ-4")
class CancelReachesFirstOnly(Plain):
    """A cancel reaches only the first of the subscribers that got the request."""

    def cancel_recipients(self, request):
        return super().cancel_recipients(request)[:1]


@subtle("REQ-4")
class CancelNamesBareClientId(Plain):
    """A cancel carries the requester's id, not the ResponseDestination that subscribers saw."""

    def cancel_notice(self, request):
        notice = super().cancel_notice(request)
        return notice.but(response_destination=request.owner or notice.response_destination)


@subtle("REQ-4")
class CancelMissesLateSubscriber(Plain):
    """A subscriber that got the request from the store is not told of its cancel."""

    def hand_over(self, link, item):
        super().hand_over(link, item)
        if item.packet.request:
            item.request.receivers.remove(link)


@fault("REQ-5")
class CanceledStaysStored(Plain):
    """A canceled request stays in the store and is delivered."""

    def unstore_canceled(self, owner, packet_id):
        pass


@subtle("REQ-5")
class CanceledPriorityStaysStored(Plain):
    """A cancel does not find a stored request that has priority."""

    def unstore_canceled(self, owner, packet_id):
        items = self.stored_requests(owner, packet_id)
        self.discard_all(item for item in items if not item.packet.priority)


@subtle("REQ-5")
class CancelUnstoresOldest(Plain):
    """A cancel takes the client's oldest stored request out, not the one it names."""

    def unstore_canceled(self, owner, packet_id):
        if self.stored_requests(owner, packet_id):
            self.discard(self.stored_requests(owner)[0])


@fault("REQ-7")
class CleanStartIgnored(Plain):
    """CleanStart has no effect."""

    def admit_client(self, link, connect):
        super().admit_client(link, connect.but(clean_start=False))


@subtle("REQ-7")
class CleanStartHidesResponses(Plain):
    """CleanStart withholds stored responses, but a later connection without it gets them."""

    def clean_responses(self, owner):
        pass


@subtle("REQ-7")
class CleanStartMatchesIdPrefix(Plain):
    """CleanStart also cleans up after every id that starts with this one."""

    def clean_start(self, owner):
        for other in dict.fromkeys([owner, *(item.owner for item in self.stored)]):
            if other.startswith(owner):
                super().clean_start(other)


@fault("REQ-7")
class ReconnectCancelsStoredRequests(Plain):
    """Stored requests are canceled on reconnecting, even without CleanStart."""

    def resume(self, link):
        self.clean_stored_requests(link.client_id)
        super().resume(link)


@fault("REQ-9")
class CancelsAnothersRequest(Plain):
    """A cancel applies to the client that its ResponseDestination names."""

    def on_cancel(self, link, packet):
        destination = packet.response_destination or link.client_id
        self.cancel(self.owner_of(destination) or destination, packet.packet_id)


@subtle("REQ-9")
class CancelNeedsTopic(Plain):
    """A cancel without a Topic is ignored."""

    def on_cancel(self, link, packet):
        if packet.topic is not None:
            super().on_cancel(link, packet)
