"""The broker runs the tables: without any one row, a peer sees something else, and no crash."""

import pytest

from tbus.codec import wire
from tbus.spec import RULES
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES
from tests.reference_broker.rig import OWN_ID, Rig, message, reqack, request, response

A = "127.0.0.1:6000"
ROWS = [(lifecycle, row) for lifecycle in LIFECYCLES for row in lifecycle.transitions]
SUBSCRIBE = wire.Subscribe(packet_id=1, topic_filter="t")
LOCAL = request(timeout=9, response_destination=f"{OWN_ID}/a")
REMOTE = request(timeout=9, response_destination=f"{A}/x")


def limit(number):
    return message("$memoryLimit", wire.CODEC.encode_string(str(number)))


# A step is seconds to wait, or who acts and what it sends: a Connect reconnects, None drops.
ASKED = [("b", SUBSCRIBE), ("a", LOCAL)]
ANSWERED = [*ASKED, ("a", None), ("b", response(LOCAL))]
RELAYED = [("b", SUBSCRIBE), ("n", REMOTE)]
RETURN = ("a", wire.Connect(client_id="a", keep_alive=0))
RESTART = ("a", wire.Connect(client_id="a", keep_alive=0, clean_start=True))
SCRIPTS = [
    [("x", wire.Connect(client_id="a", keep_alive=0)), ("a", wire.Pingresp())],
    [("x", wire.Connect(client_id="x", keep_alive=1)), 6],
    [("a", wire.Bulk(packets=[wire.Pingreq()])), ("a", wire.Disconnect(reason=0))],
    [("a", wire.Unsubscribe(packet_id=1, topic_filter="t"))],
    [("n", wire.Bulk(packets=[wire.Suback(packet_id=1, reason=0), wire.Pingresp(), message()]))],
    [("a", message(timeout=9)), ("n", SUBSCRIBE), ("n", wire.Msgack(message_id=1, topic="t"))],
    [("dialed", wire.Connack(reason=0))],
    [("a", request()), ("n", response(LOCAL))],
    *[
        [("a", LOCAL), *steps, ("b", SUBSCRIBE)]
        for steps in (
            [],
            [10],
            [("a", reqack(6))],
            [("a", None), RESTART],
            [("b", limit(0))],
            [("n", reqack(2, response_destination=LOCAL.response_destination))],
        )
    ],
    *[
        [*ASKED, *steps, ("b", response(LOCAL))]
        for steps in ([], [10], [("a", reqack(6))], [("a", None), RESTART])
    ],
    *[
        [*ANSWERED, *steps, RETURN]
        for steps in ([], [10], [("b", limit(0))], [RESTART, ("a", None)])
    ],
    [*RELAYED, ("b", response(REMOTE))],
    [*RELAYED, ("n", reqack(6, response_destination=REMOTE.response_destination))],
]


def transcript(script):
    rig = Rig()
    rig.open()
    rig.broker.join("127.0.0.1:7000", rig.now)
    peers = {
        "a": rig.connect("a"),
        "b": rig.connect("b"),
        "n": rig.connect(A, broker_connect=True),
        "dialed": rig.answer_dial("127.0.0.1:7000"),
    }
    for step in script:
        if isinstance(step, int):
            rig.wait(step)
            continue
        name, packet = step
        if isinstance(packet, wire.Connect):
            peers[name] = rig.open()
        if packet is None:
            peers[name].drop()
        else:
            peers[name].send(packet)
    return [(peer.got(), peer.closed) for peer in rig.peers]


@pytest.fixture(scope="module")
def expected():
    return list(map(transcript, SCRIPTS))


@pytest.mark.parametrize(
    ("lifecycle", "row"), ROWS, ids=[f"{it.name}-{row.states[0]}-{row.event}" for it, row in ROWS]
)
def test_peers_notice_a_missing_row(lifecycle, row, expected, monkeypatch):
    assert row.rule in RULES
    for state in row.states:
        monkeypatch.delitem(
            getattr(wire, f"{lifecycle.name.upper()}_LIFECYCLE"), (state, row.event)
        )
    assert list(map(transcript, SCRIPTS)) != expected
