"""Ways in which people write Construct: each is read as Construct reads it, or refused clearly."""

import enum
import itertools
from io import BytesIO

import construct as c
import pytest
from construct import Byte, Bytes, If, Short, Struct, Switch, len_, obj_, this

from tbus.codec.loading import load
from tbus.codec.runtime import MalformedPacket
from tbus.spec.protocol import Protocol
from tbus.spec.schema import SchemaError
from tbus.spec.schema.analysis import members

Kind = enum.Enum("Kind", "A B")
TWO_BITS = c.BitStruct(c.Padding(6), "n" / c.BitsInteger(2))
# fmt: off
ACCEPTED = {
    "a length in a Switch": Struct(
        "s" / Byte, "n" / Switch(this.s, {2: Byte, 3: Short}, default=c.Computed(this.s)),
        "d" / Bytes(this.n),
    ),
    "a length that only some cases have": Struct(
        "s" / Byte, "n" / Switch(this.s, {2: Byte, 3: Short}),
        "d" / c.IfThenElse((this.s == 2) | (this.s == 3), Bytes(this.n), Byte),
    ),
    "a length that is all of a Bitwise": Struct("n" / c.Bitwise(c.Octet), "d" / Bytes(this.n)),
    "a mapping to sizes": Struct("n" / c.Mapping(Byte, {3: 1, 0: 2}), "d" / Bytes(this.n)),
    "a mapping to flags": Struct("on" / c.Mapping(Byte, {True: 0, False: 1}), If(this.on, Byte)),
    "a mapping to an enum": Struct(
        "k" / c.Mapping(Byte, {Kind.A: 2, Kind.B: 0}), "d" / Switch(this.k, {Kind.B: Short}),
    ),
    "an Enum of bytes": Struct(
        "k" / c.Default(c.Enum(Bytes(1), a=b"\1", b=b"\2"), "b"), "d" / If(this.k == "b", Byte),
    ),
    "an Enum as a condition": Struct("k" / c.Enum(Byte, no=0, yes=1), "d" / If(this.k, Byte)),
    "a copy of an Enum": Struct(
        "h" / Struct("k" / c.Enum(Byte, a=1)), "k" / c.Computed(this.h.k),
        "d" / Switch(this.k, {"a": Short}),
    ),
    "a key that is absent": Struct(
        "f" / c.Flag, "k" / If(this.f, Byte), "d" / Switch(this.k, {0: Short}, default=Byte),
    ),
    "a struct as a condition": Struct(
        "f" / c.Flag, "s" / If(this.f, Struct("n" / Byte)), "d" / If(this.s, Bytes(this.s.n)),
    ),
    "one name in two cases": Struct("k" / Byte, "d" / Switch(this.k, {
        1: Struct("x" / If(this._.k == 1, Byte)), 2: Struct("x" / Byte, If(this.x == 0, Short)),
    })),
    "one name in two cases, once computed": Struct("k" / Byte, "d" / Switch(this.k, {
        1: Struct("x" / c.Computed(this._.k / 2)), 2: Struct("x" / Byte, Bytes(this.x)),
    })),
    "a name twice": Struct("n" / Byte, "d" / Bytes(this.n), "n" / Byte, "e" / Bytes(this.n)),
    "a shift by a field": Struct("h" / TWO_BITS, "d" / Bytes(1 << this.h.n)),
    "powers": Struct("n" / Byte, "d" / Bytes(2 ** (this.n & 1) + this.n**2)),
    "an empty string as the end": c.RepeatUntil(len_(obj_) == 0, c.Prefixed(Byte, c.GreedyBytes)),
    "computed values that steer nothing": Struct(
        "t" / c.Float16b, "double" / c.Computed(this.t * 2), "none" / c.Computed(None),
        "a" / c.PrefixedArray(Byte, Struct("i" / c.Index, "j" / c.Computed(this._index), Byte)),
        "n" / c.Computed(len_(this.a)),
    ),
    "a Rebuild from a later field": Struct(
        "has" / c.Rebuild(c.Flag, this.d != None), "d" / If(this.has, Byte),  # noqa: E711
    ),
    "a Rebuild from a RawCopy": Struct(
        "n" / c.Rebuild(Byte, this.d.length), "d" / c.RawCopy(c.FixedSized(this.n, Byte)),
    ),
    "whole bytes among bits": c.BitStruct(
        c.Const(bytes(2)), "k" / c.BitsInteger(6),
        "d" / Switch(this.k, {1: Struct("a" / c.Nibble, "b" / c.Nibble), 2: c.BitsInteger(16)}),
    ),
}
REFUSED = [
    (c.Rebuild(Byte, lambda _: 1), r"a function cannot be translated.*len_\(this.data\)"),
    (c.Computed(len_(lambda _: b"")), "cannot be translated"),
    (c.Computed(this.typo / 2), "is not a field that comes before this one; check its name"),
    (Bytes(this.pair[0]), "an item cannot be picked out"),
    (Bytes(this._params.size), "write the parameter's value into the schema"),
    (Bytes(1 << this.n), r"mask it, as in 1 << \(this.n & 15\)"),
    (Bytes(this.some), "is not a whole number, a flag or a string"),
    (c.Bitwise(c.Flag[this.n * 8]), "has no fixed width.*use BitsInteger"),
    (c.ByteSwapped(Bytes(6)), "read anything else as Bytes"),
    (c.NullTerminated(c.GreedyBytes, include=True), "leave out `include`"),
    (c.FocusedSeq("a", "a" / Byte, c.StopIf(this.a == 0)), "end a list with RepeatUntil"),
]
# fmt: on


def protocol_of(packet):
    return Protocol(title="Toy", port=1, packets=("TOY" / packet,))


@pytest.mark.parametrize("packet", ACCEPTED.values(), ids=ACCEPTED)
def test_packet_ends_where_construct_says_and_is_written_again(packet):
    codec, ends = load(protocol_of(packet)).CODEC, set()
    for start in itertools.product(range(4), repeat=3):
        stream = BytesIO(data := bytes(start) + bytes(9))
        try:
            packet.parse_stream(stream)
        except (c.ConstructError, ValueError):
            with pytest.raises(MalformedPacket):
                codec.decode_at(data)
            continue
        decoded, end = codec.decode_at(data)
        assert end == stream.tell(), data.hex()
        assert codec.decode(codec.encode(decoded)) == decoded
        ends.add(end)
    assert ends


def test_only_the_last_field_of_one_name_keeps_it():
    [message] = protocol_of(ACCEPTED["a name twice"]).schema.messages
    labels = [(each.name, each.field.label) for each in members(message.struct)]
    assert labels == [("n_2", "_n"), ("d", "d"), ("n", "n"), ("e", "e")]


def test_compiled_struct_is_read_as_its_source_is():
    packet = Struct("n" / Byte, "d" / Bytes(this.n))
    assert protocol_of(packet.compile()).schema.messages == protocol_of(packet).schema.messages


@pytest.mark.parametrize(("node", "remedy"), REFUSED, ids=[remedy for _, remedy in REFUSED])
def test_refusal_has_the_path_and_a_remedy(node, remedy):
    some = c.IfThenElse(this.n, Byte, c.Computed(this.n / 2))
    with pytest.raises(SchemaError, match=rf"^TOY\.odd: .*{remedy}"):
        _ = protocol_of(Struct("n" / Byte, "pair" / Byte[2], "some" / some, "odd" / node)).schema


def test_endless_packet_is_refused_with_the_field_that_takes_the_rest():
    body = Struct("rest" / Switch(this._.k, {1: Byte}, default=c.GreedyBytes))
    with pytest.raises(SchemaError, match=r"the stream, at body\.rest, .*Prefixed or FixedSized"):
        _ = protocol_of(Struct("k" / Byte, "body" / body)).schema


def test_struct_whose_class_would_differ_by_place_is_refused():
    size = Struct("n" / c.Rebuild(Byte, len_(this._.d)))
    one, other = Struct("s" / size, "d" / Bytes(2)), Struct("s" / size, "d" / Byte)
    with pytest.raises(SchemaError, match="give each place a Struct of its own"):
        _ = protocol_of(Struct("one" / one, "other" / other)).schema
