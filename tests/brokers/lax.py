"""Brokers that break no MUST, and so must pass, but that promise nothing more."""

from .catalog import lax
from .faults import (
    cancels,
    connection,
    eviction,
    framing,
    keep_alive,
    mesh,
    messages,
    requests,
    storage,
    subscriptions,
)
from .variants.queueing import BulksBurstsToNeighbours, QueuesPublish


@lax
class Sloppy(
    framing.SkipsMalformed,
    framing.SkipsForbidden,
    keep_alive.NoConnectTimeout,
    keep_alive.KeepAliveZeroIsOne,
    connection.EmptyIdAccepted,
    connection.PacketsBehindConnectLost,
    connection.OpenAfterDisconnect,
    subscriptions.GluedWildcardAccepted,
    subscriptions.EmptyFilterAccepted,
    subscriptions.CopyPerFilter,
    subscriptions.SubscriptionsCounted,
    messages.BadTopicSkipped,
    messages.SlowSubscriberStallsAll,
    eviction.EvictionIgnoresKind,
    eviction.DroppedArrivalUnreported,
    storage.StoredBeforeSuback,
    eviction.LoweringEvictsLazily,
    eviction.MemoryLimitDelivered,
    eviction.MemoryLimitForwarded,
    eviction.LimitParsedLikeAtoi,
    requests.EveryResponseDelivered,
    requests.ResponseRedirected,
    cancels.CancelsAnothersRequest,
    cancels.CancelNeedsTopic,
    mesh.OfferDeletes,
):
    """Breaks every SHOULD."""

    def in_delivery_order(self, items):
        return list(items)[::-1]


@lax
class Published(QueuesPublish, BulksBurstsToNeighbours):
    """Built as §5.3 describes: queued PUBLISH, one slow accept at a time, bulking to neighbours."""

    accept_seconds = 0.02

    def setup(self):
        super().setup()
        self.unaccepted = []

    def on_open(self, link):
        if link.dialled_id:
            super().on_open(link)
            return
        link.transport.pause_reading()
        if not self.unaccepted:
            self.later(self.accept_seconds, self.accept_next)
        self.unaccepted.append(link)

    def accept_next(self):
        # The published accept also waits for the CONNECT, which would break WIRE-5.
        link = self.unaccepted.pop(0)
        super().on_open(link)
        link.transport.resume_reading()
        if self.unaccepted:
            self.later(self.accept_seconds, self.accept_next)
