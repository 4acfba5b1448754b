"""The 20 messages of Direct, from §3.5 of the publication."""

from typing import Any

from construct import (
    BitStruct,
    Const,
    Flag,
    GreedyBytes,
    If,
    Int8ub,
    Int16sb,
    Int16ub,
    Int32ub,
    Int64ub,
    Octet,
    PrefixedArray,
    Struct,
    this,
)

from .fields import Address, Framed, Identifier, ShortString, Topic, flag_byte

INLINE = ("frame", "header", "flags")


def _message(name: str, type_: int, doc: str, flags: tuple[Any, ...], *fields: Any) -> Any:
    header = "header" / BitStruct("type" / Const(type_, Octet), *flag_byte(*flags))
    return name / Struct("frame" / Framed(header, *fields)) * doc


def _topic(doc: str) -> Any:
    return "topic" / Topic * f"{doc} An empty element ends it."


# fmt: off
_VERSION = "version" / Int16ub * "Of the protocol: 1."
_CLIENT_ID = "client_id" / Topic * "The id that the directory gave. An empty element ends it."
_RELAY_ID = "relay_id" / Int64ub * "A secret by which the relay knows the node."
_SUB_ID = "sub_id" / Int32ub * "Chosen by the subscriber; it tells its subscriptions apart."
_PRIORITY = "priority" / Int16sb * "A request goes to the provider with the highest."
_CORR_ID = "corr_id" / Int32ub * "Chosen by whoever asks, and repeated in each answer."
_EXPIRE = "expire" / Int32ub * "Centiseconds for which this holds, and is kept current."
_REMOTE = "remote" / Address * "Where the subscriber is reached."
_BODY = "body" / GreedyBytes * "The application's own bytes."
_PATTERN = _topic("That of the subscription. It may end in `*`.")
_KIND = (
    "exclusive" / Flag * "`F_exclusive`: no other node may subscribe to the same topic.",
    "no_subtopic" / Flag * "`F_nosubtopic`: no other node may subscribe below the topic.",
    "request" / Flag * "`F_request`: it is for requests. Without this it is for signals.",
)
_ON_IP = this.header.ipv4 | this.header.ipv6
_MATCH = "Match" / Struct(
    "flags" / BitStruct(*flag_byte(*_KIND)),
    "prefix_n" / Int8ub * "The elements of the subscription's topic, without a `*`.",
    _SUB_ID, _PRIORITY, _REMOTE,
)

MESSAGES: tuple[Any, ...] = (
    _message(
        "ClientHello", 1, "Opens a node's connection to the directory.", (),
        _VERSION,
        "self_id" / Identifier * "The name that the node would like. It may be empty.",
    ),
    _message("SetID", 2, "Gives a node its id.", (), _VERSION, _CLIENT_ID),
    _message(
        "Listen", 3, "Says where a node accepts connections.",
        (
            "ipv4" / Flag * "`F_IP4`: it listens on IPv4.",
            "ipv6" / Flag * "`F_IP6`: it listens on IPv6.",
            "tcp" / Flag * "`F_TCP`: the port takes TCP.",
            "udp" / Flag * "`F_UDP`: the port takes UDP.",
            "unix" / Flag * "`F_UNIX`: it listens on a Unix socket.",
        ),
        "port" / If(_ON_IP, Int16ub) * "The port on which it listens; 0 asks for the relay.",
        "self_address" / If(_ON_IP, Address) * "Its own end of this connection, as it sees it.",
        "unix_path" / If(this.header.unix, ShortString) * "The path of its Unix socket.",
    ),
    _message(
        "ReverseRelay", 4, "Offers the relay to a node that cannot be reached.", (),
        "relay_address" / Address * "Where the node is to connect.",
        _RELAY_ID,
    ),
    _message("RelayHello", 5, "Opens a node's connection to the relay.", (), _CLIENT_ID, _RELAY_ID),
    _message(
        "Subscribe", 6, "Asks for the signals or the requests of a topic.",
        (
            *_KIND,
            "global" / Flag * "`F_global`: concerns several directories. One alone ignores it.",
            "subsub" / Flag * "`F_subsub`: asks for the subscriptions of the topic instead.",
        ),
        _PATTERN, _SUB_ID, _PRIORITY,
        "timeout" / Int32ub * "Centiseconds for which it outlasts the node's connection.",
    ),
    _message(
        "SubAck", 7, "Says that a subscription is in force, in every cache too.",
        ("resumed" / Flag * "`F_resumed`: it takes the place of one that was being held.",),
        _SUB_ID,
    ),
    _message(
        "SubErr", 8, "Refuses a subscription.",
        (
            "conflict" / Flag * "`F_conflict`: it, or another on its topic, is exclusive.",
            "subtopic" / Flag * "`F_subtopic`: it, or another above it, allows no subtopic.",
            "no_listen" / Flag * "`F_nolisten`: the node cannot be reached.",
            "server_fail" / Flag * "`F_serverfail`: the directory has failed, or is full.",
        ),
        _SUB_ID,
        "message" / ShortString * "The reason, for people.",
    ),
    _message(
        "Unsubscribe", 9, "Ends a subscription. It has no answer.", (),
        _PATTERN, _SUB_ID,
        "timeout" / Int32ub * "Centiseconds for which it is still held; 0 ends it now.",
    ),
    _message(
        "Lookup", 10, "Asks who subscribes to a topic, and to be told of changes.", (),
        _topic("What the node wants to send to. It may end in `*`."),
    ),
    _message(
        "RplSub", 11, "Describes a subscription, in an answer or as an update.", _KIND,
        _PATTERN, _SUB_ID, _PRIORITY, _EXPIRE, _REMOTE,
    ),
    _message(
        "RplUnsub", 12, "Says that a subscription has ended.", (), _PATTERN, _SUB_ID, _REMOTE,
    ),
    _message(
        "Cache", 13, "Ends the answer to a Lookup, and says how long it holds.", (),
        _topic("What the answer covers. It may end in `*`."), _EXPIRE,
    ),
    _message(
        "LookupExact", 14, "Asks once who takes a message, for a node that keeps no cache.",
        (
            "signal" / Flag * "`F_signal`: list the subscriptions for signals.",
            "request" / Flag * "`F_request`: list the subscriptions for requests.",
            "multi_recipient" / Flag * "`F_multircpt`: the node will send to each one listed.",
        ),
        _CORR_ID,
        _topic("What the node wants to send to."),
        "timeout" / Int32ub * "Centiseconds to wait for a held subscription to be resumed.",
        "max" / Int16ub * "The most subscriptions to list; 0 for all.",
    ),
    _message(
        "ReplyExact", 15, "Answers a LookupExact.", (),
        _topic("That of the LookupExact."),
        "expire" / Int32ub * "Centiseconds for which this may be used again.",
        _CORR_ID,
        "matches" / PrefixedArray(Int16ub, _MATCH) * "The subscriptions.",
    ),
    _message(
        "Error", 16, "Says why its sender is about to close the connection.", (),
        "message" / ShortString * "The reason, for people.",
    ),
    _message(
        "Signal", 17, "Carries a message that has no answer.", (),
        _topic("What it is sent to."), _SUB_ID, _BODY,
    ),
    _message(
        "Request", 18, "Carries a message that must be answered.",
        (None, "multi" / Flag * "`F_multi`: the sender takes more than one Reply."),
        _topic("What it is sent to."), _SUB_ID, _CORR_ID,
        "timeout" / Int32ub * "Centiseconds for which the sender waits; 0 for no limit.",
        _BODY,
    ),
    _message(
        "Reply", 19, "Answers a Request.",
        (None, None, "last" / Flag * "`F_last`: no further Reply follows."),
        _CORR_ID, _BODY,
    ),
    _message(
        "NoReply", 20, "Says that a Request gets no answer, or no further one.",
        (
            None, None,
            "no_sub" / Flag * "`F_nosub`: the node has no such subscription.",
            "error" / Flag * "`F_error`: the node has failed to serve it.",
        ),
        _CORR_ID,
    ),
)
# fmt: on
