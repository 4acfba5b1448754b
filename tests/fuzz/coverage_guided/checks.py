"""What must hold for any bytes at all, and valid packets to start a search from."""

import contextlib

from hypothesis import given, settings

from tbus.codec import Framer, MalformedPacket, wire
from tbus.fuzz.strategies import packets
from tests.conformance.running import ROOT
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.reference_broker.rig import Rig
from tests.reference_broker.scanners import check_agreement

NEXT_PEER = b"\xfe\xfe"


def codec(data):
    """What decodes also encodes to the same packet, and the framer agrees however it is fed."""
    whole, at = [], 0
    with contextlib.suppress(MalformedPacket):
        while at < len(data):
            packet, end = wire.CODEC.decode_at(data, at)
            encoded = wire.CODEC.encode(packet)
            assert (wire.CODEC.decode(encoded), len(encoded)) == (packet, end - at)
            whole.append(packet)
            at = end
    framer, framed, step = Framer(wire.CODEC), [], 1 + len(data) % 7
    with contextlib.suppress(MalformedPacket):
        for start in range(0, len(data), step):
            framer.feed(data[start : start + step])
            for packet in framer:
                framed.append(packet)
    assert framed == whole


def broker(data):
    """Whatever its peers send, the core raises nothing and says nothing malformed."""
    rig = Rig()
    peers = [rig.client("a", "#"), rig.client("b"), rig.neighbor(), rig.open()]
    for turn, piece in enumerate(data.split(NEXT_PEER), len(data)):
        peer = peers[turn % len(peers)]
        if not peer.closed:
            peer.send(piece)
        rig.wait(1)
    for peer in peers:
        peer.got()


def scanner(data):
    """The broker's scanner in C says what the one in Python does."""
    for dialect in DEFAULT, ALL_DIFFERENT:
        check_agreement(dialect, data)


CHECKS = {each.__name__: each for each in (codec, broker, scanner)}


def examples():
    found = []

    @settings(max_examples=200, derandomize=True, database=None, deadline=None)
    @given(packets())
    def collect(packet):
        found.append(wire.CODEC.encode(packet))

    collect()
    return found


def seeds(name):
    folder = ROOT / "build" / "corpus" / name
    folder.mkdir(parents=True, exist_ok=True)
    found = examples()
    joint = NEXT_PEER if name == "broker" else b""
    for number in range(len(found)):
        (folder / f"seed-{number}").write_bytes(joint.join(found[number : number + 1 + number % 4]))
    return folder
