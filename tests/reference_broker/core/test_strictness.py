"""WIRE-6: whatever path bytes take through the core, the strict decoder's verdict holds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.codec import Framer, MalformedPacket, codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.codec.wire import Bulk, Disconnect, Publish
from tbus.reference_broker.core.log import Level
from tbus.spec.protocols.tbus.fields import VARINT_MAX
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec.damage import byte_damage, structural_damage
from tests.codec.samples import examples, packets
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.reference_broker.rig import Rig, message

LIMIT = 2 * VARINT_MAX  # no length is refused for its size alone


class Scene:
    """A sender, and everyone who could notice that its packets were acted on."""

    def __init__(self, codec, role, level):
        self.rig = rig = Rig(level, codec=codec, max_packet=LIMIT)
        self.witnesses = rig.subscriber("#"), rig.neighbor("127.0.0.1:7000")
        self.sender = rig.client() if role == "client" else rig.neighbor()

    def outcome(self):
        """What each peer got, and whether the sender was then refused for a malformed packet."""
        got = [peer.got() for peer in (*self.witnesses, self.sender)]
        last = got[-1][-1] if got[-1] else None
        refused = isinstance(last, Disconnect) and last.reason_string.startswith("malformed")
        if refused:
            assert got[-1].pop().reason == 128
        # Within one read, priority traffic overtakes.
        return [sorted(map(repr, each)) for each in got], refused


def read_strictly(codec, stream):
    """The packets up to the first malformed one, with each BULK unpacked, and the error."""
    framer, found = Framer(codec, LIMIT), []
    framer.feed(stream)
    try:
        for packet in framer:
            found += packet.packets if isinstance(packet, Bulk) else [packet]
    except MalformedPacket as error:
        return found, error
    return found, None


def check(dialect, intact, data, *, role, warm, bulked, cut=0):
    """Compare with a broker that decodes everything, and is sent only the well-formed part."""
    codec = codec_for(dialect)
    known = codec.encode(intact if isinstance(intact, Publish) else message())
    warm_up = known * 3 if warm else b""
    stream = warm_up + data + known
    if bulked:
        stream = codec.enclose_bulk(stream)
    well_formed, error = read_strictly(codec, warm_up + stream)
    if role == "neighbor" and error and error.why == "missing property MessageId":
        return  # MESH-11, below

    careful = Scene(codec, role, Level.DEBUG)
    for packet in well_formed:
        careful.sender.send(packet)
    expected, wrongly_refused = careful.outcome()
    assert not wrongly_refused

    fast = Scene(codec, role, Level.INFO)
    for piece in warm_up, stream[:cut], stream[cut:]:
        fast.sender.send(piece)
    must_refuse = error is not None and not careful.sender.closed
    assert fast.outcome() == (expected, must_refuse), data.hex()
    assert fast.sender.closed == (must_refuse or careful.sender.closed)


@settings(max_examples=4 * settings.default.max_examples)
@given(
    st.data(),
    st.sampled_from([DEFAULT, ALL_DIFFERENT]),
    st.fixed_dictionaries(
        {
            "role": st.sampled_from(["client", "neighbor"]),
            "warm": st.booleans(),
            "bulked": st.booleans(),
            "cut": st.integers(0, 60),
        }
    ),
)
def test_broker_refuses_exactly_what_the_decoder_calls_malformed(data, dialect, way):
    protocol, codec = tbus(dialect), codec_for(dialect)
    packet = from_plain(data.draw(packets(protocol)))
    encoded = codec.encode(packet)
    structural = st.sampled_from(structural_damage(packet, protocol, codec))
    for sent in encoded, data.draw(structural), data.draw(byte_damage(encoded)):
        check(dialect, packet, sent, **way)


@pytest.mark.parametrize("bulked", [False, True])
@pytest.mark.parametrize(
    ("dialect", "role", "warm"),
    [(DEFAULT, "client", True), (DEFAULT, "client", False), (ALL_DIFFERENT, "neighbor", True)],
)
def test_each_edit_of_the_packets_with_a_fast_path_gets_the_decoders_verdict(
    dialect, role, warm, bulked
):
    protocol, codec = tbus(dialect), codec_for(dialect)
    fullest = next(from_plain(each) for each in examples(protocol) if each["type"] == "PUBLISH")
    fullest.packet_id = None  # one with a PacketId is never passed on as it came
    for packet in fullest, Bulk(packets=[message()]):
        for data in structural_damage(packet, protocol, codec):
            check(dialect, packet, data, role=role, warm=warm, bulked=bulked)


@pytest.mark.parametrize("header", range(0x61, 0x70))
def test_bulk_with_a_reserved_flag_is_refused_whole(rig, header):
    subscriber, client = rig.subscriber("t"), rig.client()
    client.send(bytes([header]) + bytes.fromhex("05 3003017400"))
    assert [(packet.NAME, packet.reason) for packet in client.got()] == [("DISCONNECT", 128)]
    assert subscriber.got() == []


@pytest.mark.parametrize("wrap", ["{}", "60{size:02x}{}"])
@pytest.mark.parametrize(
    ("msgack", "refused"),
    [("4004032c0174", False), ("400100", True), ("4005032c0174ff", True), ("4104032c0174", True)],
)
def test_neighbors_msgack_may_lack_its_message_id_and_nothing_else(rig, wrap, msgack, refused):
    neighbor = rig.neighbor()
    neighbor.send(bytes.fromhex(wrap.format(msgack, size=len(msgack) // 2)))
    assert neighbor.closed == refused
