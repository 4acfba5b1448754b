"""All the other answers in one broker."""

from ..catalog import variant
from . import choices, queueing, request_choices


@variant(None)
class Contrary(
    choices.DescendingProperties,
    choices.ReasonStringsEverywhere,
    choices.SmallestMaxPacket,
    choices.FullNamesNoNeighbours,
    choices.LimitBeforeDuplicate,
    choices.ReservedConnectFlagIgnored,
    choices.BytesRestartKeepAlive,  # unlike the plain one, of which this is the opposite
    choices.WildcardExcludesParent,
    choices.WildcardMatchesDollar,
    choices.LabelsEverything,
    choices.OffersWatching,  # these two, and the last, unlike the plain one
    choices.OffersListening,
    request_choices.RequestToOneSubscriber,  # ahead of the next, so that it picks among the others
    choices.OwnMessagesWithheld,
    choices.ClientPacketIdKept,
    choices.TimeoutRemoved,
    choices.ClientBulkOnlyPublish,
    choices.DropsNewest,
    choices.SaysItsRoom,  # unlike the plain one, of which this is the opposite
    choices.MsgackWithoutId,
    choices.SubackToNeighbours,
    choices.PingsEveryNeighbour,
    choices.DropsNeighboursInvalidTopic,
    request_choices.OpaqueDestination,
    request_choices.PacketIdZeroRefused,
    request_choices.OpenPacketIdWins,
    request_choices.ClientReqackRefused,
    request_choices.CleanStartSparesDelivered,
    request_choices.CancelToAllSubscribers,
    request_choices.RequesterToldOfDelivery,
    request_choices.UntimedRequestsLinger,
    queueing.NoOvertaking,
    queueing.PublishHandledLate,
    queueing.BulksPublishToClients,
    queueing.AlwaysBulksToNeighbours,
):
    """Makes every FREE choice differently from the reference."""

    queue_latency = 0.02

    def in_processing_order(self, queued):
        return queued
