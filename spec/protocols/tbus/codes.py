"""Reason and state codes. A code outside its table still decodes, as its number."""

from tbus.spec.schema.model import Code, CodeTable

_UNSPECIFIED = Code(128, "UnspecifiedError", "A failure that no other code describes.")

CONNACK_REASON = CodeTable(
    "ConnackReason",
    "The broker's answer to a connection attempt.",
    (
        Code(0, "Success", "The connection is open."),
        _UNSPECIFIED,
        Code(129, "MalformedPacket", "The CONNECT could not be understood."),
        Code(131, "ClientLimitReached", "Every client place is taken."),
        Code(132, "ClientIdInUse", "Another connection has this client id."),
    ),
)

SUBACK_REASON = CodeTable(
    "SubackReason",
    "The outcome of subscribing.",
    (
        Code(0, "Success", "Matching messages arrive from now on."),
        _UNSPECIFIED,
        Code(143, "InvalidTopicFilter", "The filter is empty or has a misplaced wildcard."),
    ),
)

UNSUBACK_REASON = CodeTable(
    "UnsubackReason",
    "The outcome of unsubscribing.",
    (
        Code(0, "Success", "The subscription has ended."),
        Code(17, "NoSubscriptionExisted", "The client did not hold that filter."),
        _UNSPECIFIED,
    ),
)

DISCONNECT_REASON = CodeTable(
    "DisconnectReason",
    "Why a connection ends.",
    (
        Code(0, "Normal", "The sender has finished."),
        Code(17, "NoSubscriptionExisted", "No rule calls for it (CONN-13)."),
        _UNSPECIFIED,
        Code(141, "KeepAliveTimeout", "Nothing arrived for a whole keep-alive."),
    ),
)

REQUEST_STATE = CodeTable(
    "RequestState",
    "What has become of a request.",
    (
        Code(2, "Delivered", "A subscriber has it."),
        Code(6, "Canceled", "Its publisher no longer wants the response."),
        Code(10, "DeletedFromStorage", "It was dropped from a full store."),
    ),
)
