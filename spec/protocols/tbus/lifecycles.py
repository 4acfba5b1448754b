"""The life cycles of a connection and of a request, as the tables that a broker runs, and that of
a message, which only describes: messages take a path that is too hot for a table.

Every row serves a rule: without the row, a broker behaves in a way that the rule can tell apart.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Transition:
    """In any of `states`, `event` runs `action` and leads to `next_state` (None: no change)."""

    states: tuple[str, ...]
    event: str
    next_state: str | None
    action: str | None
    rule: str
    doc: str


@dataclass(frozen=True)
class Lifecycle:
    """A state machine. `states` and `events` map each name to a line of documentation."""

    name: str
    doc: str
    states: dict[str, str]
    events: dict[str, str]
    transitions: tuple[Transition, ...]

    def __post_init__(self) -> None:
        seen: set[tuple[str, str]] = set()
        for row in self.transitions:
            if row.event not in self.events:
                raise ValueError(f"the {self.name} life cycle has no event {row.event!r}")
            for state in (*row.states, row.next_state):
                if state is not None and state not in self.states:
                    raise ValueError(f"the {self.name} life cycle has no state {state!r}")
            for state in row.states:
                if (state, row.event) in seen:
                    raise ValueError(f"two {self.name} rows take {row.event} in state {state}")
                seen.add((state, row.event))


_HANDSHAKE = ("accepted", "dialed")
_CONNECTED = ("client", "neighbor")

# fmt: off
CONNECTION = Lifecycle(
    name="connection",
    doc="A packet that has no row in the current state is refused, except DISCONNECT, which is "
        "never answered. A refusal always closes the connection; its row says what is sent first.",
    states={
        "accepted": "The peer opened the connection, and its CONNECT is due.",
        "dialed": "This broker sent CONNECT to a neighbour, whose CONNACK is due.",
        "client": "The peer is a connected client.",
        "neighbor": "The peer is another broker of the mesh.",
        "closed": "The connection has ended: its id is free and its subscriptions are gone.",
    },
    events={
        "CONNECT": "A CONNECT without BrokerConnect.",
        "BROKER_CONNECT": "A CONNECT with BrokerConnect.",
        "CONNACK": "A CONNACK.",
        "MESSAGE": "A PUBLISH with neither Request nor Response.",
        "REQUEST": "A PUBLISH with Request.",
        "RESPONSE": "A PUBLISH with Response.",
        "MSGACK": "A MSGACK.",
        "REQACK": "A REQACK.",
        "BULK": "A BULK.",
        "SUBSCRIBE": "A SUBSCRIBE.",
        "SUBACK": "A SUBACK.",
        "UNSUBSCRIBE": "An UNSUBSCRIBE.",
        "PINGREQ": "A PINGREQ.",
        "PINGRESP": "A PINGRESP.",
        "DISCONNECT": "A DISCONNECT.",
        "bad_connect": "A CONNECT is refused: it is malformed, or its id or a place is not free.",
        "violation": "Any other packet is refused, or the peer has stopped reading.",
        "silence": "The peer has sent nothing for too long.",
        "lost": "The socket was closed or broke.",
    },
    transitions=(
        Transition(("accepted",), "CONNECT", "client", "admit_client", "CONN-1",
                   "Answer CONNACK 0, then settle the id's stored responses and requests."),
        Transition(("accepted",), "BROKER_CONNECT", "neighbor", "admit_neighbor", "MESH-1",
                   "Answer CONNACK 0 with the other neighbours."),
        Transition(("accepted",), "bad_connect", "closed", "send_connack", "CONN-4",
                   "Say why in a CONNACK."),
        Transition(("dialed",), "CONNACK", "neighbor", "join_mesh", "MESH-1",
                   "Connect to each broker that it lists. A refusal closes the connection."),
        Transition(_HANDSHAKE, "silence", "closed", None, "CONN-10",
                   "Give up on the handshake."),

        Transition(("client",), "SUBSCRIBE", None, "subscribe", "SUB-1",
                   "Answer SUBACK, deliver matching stored items and tell the neighbours."),
        Transition(("client",), "UNSUBSCRIBE", None, "unsubscribe", "SUB-6",
                   "End the subscription and answer UNSUBACK."),
        Transition(("client",), "MESSAGE", None, "publish", "MSG-1",
                   "Deliver or store the message, and forward it to the neighbours."),
        Transition(("client",), "REQUEST", None, "open_request", "REQ-1",
                   "Start the request's life cycle."),
        Transition(("client",), "RESPONSE", None, "respond", "REQ-2",
                   "Answer the open request that the response names."),
        Transition(("client",), "REQACK", None, "cancel_request", "REQ-4",
                   "Cancel the client's own request."),
        Transition(("client",), "BULK", None, "unpack", "MSG-5",
                   "Handle the packets inside one by one."),

        Transition(("neighbor",), "SUBSCRIBE", None, "offer_stored", "MESH-6",
                   "Send the matching stored items, and keep them."),
        Transition(("neighbor",), "MESSAGE", None, "relay_message", "MESH-2",
                   "Deliver to local subscribers, and acknowledge a stored message."),
        Transition(("neighbor",), "MSGACK", None, "delete_message", "MESH-3",
                   "Delete the stored message."),
        Transition(("neighbor",), "REQUEST", None, "relay_request", "MESH-5",
                   "Start the request's life cycle here, if a local subscriber matches."),
        Transition(("neighbor",), "RESPONSE", None, "relay_response", "MESH-7",
                   "Answer a local client's open request."),
        Transition(("neighbor",), "REQACK", None, "update_request", "MESH-8",
                   "Pass on a cancel, or note that a forwarded request was delivered."),
        Transition(("neighbor",), "BULK", None, "unpack", "MESH-9",
                   "Handle the packets inside one by one."),
        Transition(("neighbor",), "SUBACK", None, None, "MESH-11",
                   "Accept it: some brokers answer a forwarded SUBSCRIBE."),
        Transition(("neighbor",), "PINGRESP", None, None, "MESH-11",
                   "Accept it: the side that connected sends pings."),

        Transition(_CONNECTED, "PINGREQ", None, "send_pingresp", "CONN-7",
                   "Answer PINGRESP."),
        Transition(_CONNECTED, "silence", "closed", "send_keep_alive_timeout", "CONN-8",
                   "Send DISCONNECT 141."),
        Transition(_CONNECTED, "violation", "closed", "send_disconnect", "WIRE-6",
                   "Send DISCONNECT 128."),
        Transition((*_HANDSHAKE, *_CONNECTED), "DISCONNECT", "closed", None, "CONN-12",
                   "Close the socket."),
        Transition((*_HANDSHAKE, *_CONNECTED), "lost", "closed", None, "CONN-6",
                   "Forget the connection."),
    ),
)

REQUEST = Lifecycle(
    name="request",
    doc="An event that has no row in the current state changes nothing: that is how a late, "
        "second or unknown response is dropped (REQ-8).",
    states={
        "new": "The request has just arrived.",
        "stored": "It waits in the store for a subscriber.",
        "sent": "It went to subscribers or neighbours, and its response is due.",
        "answered": "Its response waits in the store for the requester.",
        "relayed": "It belongs to a neighbour's client, and went to subscribers here.",
        "ended": "It is forgotten, and its PacketId is free.",
    },
    events={
        "subscriber": "A local subscriber matches the topic.",
        "no_subscriber": "None matches, and the request has a Timeout.",
        "no_subscriber_no_timeout": "None matches, and the request has no Timeout.",
        "from_neighbor": "A neighbour forwarded the request, and a local subscriber matches.",
        "neighbor_delivered": "A neighbour sent REQACK 2, or the response itself.",
        "response": "A response arrived.",
        "response_offline": "A response arrived in the Timeout of a requester that is offline.",
        "reconnect": "The requester connected without CleanStart.",
        "clean_start": "The requester connected with CleanStart.",
        "cancel": "The requester canceled the request, or used its PacketId again.",
        "evicted": "The store is full and dropped the request or its response.",
        "expired": "The Timeout ran out.",
    },
    transitions=(
        Transition(("new",), "subscriber", "sent", "deliver", "REQ-1",
                   "Deliver it with a ResponseDestination."),
        Transition(("new",), "no_subscriber", "stored", "store", "STORE-1",
                   "Store it, and forward it to the neighbours."),
        Transition(("new",), "no_subscriber_no_timeout", "sent", "forward", "MESH-5",
                   "Forward it to the neighbours."),
        Transition(("new",), "from_neighbor", "relayed", "relay", "MESH-5",
                   "Deliver it, and answer REQACK 2."),

        Transition(("stored",), "subscriber", "sent", "deliver", "STORE-1",
                   "Deliver it to the new subscriber."),
        Transition(("stored",), "neighbor_delivered", "sent", None, "MESH-5",
                   "Delete the stored copy."),
        Transition(("stored",), "cancel", "ended", "spread_cancel", "REQ-5",
                   "Delete it, and tell the neighbours that got it."),
        Transition(("stored",), "clean_start", "ended", "spread_cancel", "REQ-7",
                   "Cancel it."),
        Transition(("stored",), "evicted", "ended", "report_eviction", "STORE-6",
                   "Send the requester REQACK 10."),
        Transition(("stored",), "expired", "ended", None, "STORE-3",
                   "Delete it."),

        Transition(("sent",), "response", "ended", "deliver_response", "REQ-2",
                   "Deliver the response to the requester."),
        Transition(("sent",), "response_offline", "answered", "store_response", "REQ-6",
                   "Store the response."),
        Transition(("sent",), "cancel", "ended", "spread_cancel", "REQ-4",
                   "Send REQACK 6 to the subscribers and neighbours that got the request."),
        Transition(("sent",), "clean_start", "ended", "spread_cancel", "REQ-10",
                   "Cancel it."),
        Transition(("sent", "relayed"), "expired", "ended", None, "REQ-8",
                   "Stop waiting for the response."),

        Transition(("answered",), "reconnect", "ended", "deliver_response", "REQ-6",
                   "Deliver the stored response after the CONNACK."),
        Transition(("answered",), "clean_start", "ended", None, "REQ-7",
                   "Delete the stored response."),
        Transition(("answered",), "evicted", "ended", None, "STORE-4",
                   "Delete the stored response."),
        Transition(("answered",), "expired", "ended", None, "STORE-3",
                   "Delete the stored response."),

        Transition(("relayed",), "response", "ended", "return_response", "MESH-7",
                   "Send the response to the broker that its ResponseDestination names."),
        Transition(("relayed",), "cancel", "ended", "spread_cancel", "MESH-8",
                   "Send REQACK 6 to the subscribers that got the request."),
    ),
)

MESSAGE = Lifecycle(
    name="message",
    doc="The publisher is told of no ending but a refusal. A neighbour's message is never stored "
        "or forwarded (MESH-2).",
    states={
        "new": "The message has just arrived.",
        "stored": "It waits in the store for a subscriber.",
        "queued": "It waits for a subscriber's socket to take it.",
        "ended": "The broker no longer has it.",
    },
    events={
        "subscriber": "A local subscriber matches the topic.",
        "no_subscriber": "None matches, and the message has a Timeout.",
        "no_subscriber_no_timeout": "None matches, and the message has no Timeout.",
        "from_neighbor": "None matches, and a neighbour forwarded the message.",
        "invalid_topic": "Its topic is empty or has `#`.",
        "memory_limit": "Its topic is `$memoryLimit`.",
        "neighbor_delivered": "A neighbour sent MSGACK.",
        "evicted": "The store is full and dropped the message.",
        "expired": "The Timeout ran out.",
        "written": "The subscriber's socket took it.",
        "subscriber_gone": "The subscriber's connection broke, or its queue overflowed.",
    },
    transitions=(
        Transition(("new",), "subscriber", "queued", None, "MSG-1",
                   "Queue it for each subscriber, and forward it to the neighbours."),
        Transition(("new",), "no_subscriber", "stored", None, "STORE-1",
                   "Store it, and forward it with a PacketId."),
        Transition(("new",), "no_subscriber_no_timeout", "ended", None, "STORE-2",
                   "Forward it to the neighbours, and drop it."),
        Transition(("new",), "from_neighbor", "ended", None, "MESH-2",
                   "Drop it, and send no MSGACK."),
        Transition(("new",), "invalid_topic", "ended", None, "MSG-6",
                   "Refuse it with DISCONNECT 128."),
        Transition(("new",), "memory_limit", "ended", None, "STORE-4",
                   "Set the store's limit."),

        Transition(("stored",), "subscriber", "queued", None, "STORE-1",
                   "Queue it for the new subscriber, behind the SUBACK."),
        Transition(("stored",), "neighbor_delivered", "ended", None, "MESH-3",
                   "Delete it."),
        Transition(("stored",), "evicted", "ended", None, "STORE-4",
                   "Delete it."),
        Transition(("stored",), "expired", "ended", None, "STORE-3",
                   "Delete it."),

        Transition(("queued",), "written", "ended", None, "MSG-1",
                   "Forget it. No acknowledgement comes."),
        Transition(("queued",), "subscriber_gone", "ended", None, "MSG-3",
                   "Discard it with the rest of that queue."),
    ),
)
# fmt: on

LIFECYCLES = (CONNECTION, REQUEST)
