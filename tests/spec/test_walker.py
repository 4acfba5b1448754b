import construct
import pytest
from construct import BitStruct, Check, Const, Flag, GreedyBytes, Nibble, Struct, this

from tbus.spec import Dialect
from tbus.spec.model import Kind
from tbus.spec.protocols.tbus.fields import U8, If, Properties, Property, String
from tbus.spec.protocols.tbus.packets import Body, Header, flags
from tbus.spec.walker import SchemaError, model_for, walk


def toy(*fields, name="TOY", packet_type=1):
    return name / Struct(Header(packet_type, "b" / Flag, "a" / Flag), Body(*fields))


def block(title, value=U8):
    return "properties" / Properties(Property(1, title, value, ""))


def test_model_has_the_protocols_packets():
    model = model_for(Dialect())
    assert (len(model.packets), model.reserved_types) == (13, (0, 7, 15))
    publish = model.packet("PUBLISH")
    assert (publish.header, publish.reserved_mask) == (0x30, 0x08)
    assert [(flag.title, flag.bit) for flag in publish.flags] == [
        ("Request", 0),
        ("Priority", 1),
        ("Response", 2),
    ]
    assert [field.kind for field in publish.body] == [Kind.STRING, Kind.PROPERTIES, Kind.BYTES]


def test_everything_in_the_model_has_one_line_of_documentation():
    model = model_for(Dialect(connect_properties=True, subscribe_properties=True))
    parts = [*model.packets, *model.properties, *model.code_tables]
    parts += [part for packet in model.packets for part in (*packet.flags, *packet.body)]
    parts += [code for table in model.code_tables for code in table.codes]
    assert [part.name for part in parts if len(part.doc.splitlines()) != 1] == []


@pytest.mark.parametrize(
    ("node", "named"),
    [
        (construct.Int16ub, "FormatField"),
        (construct.VarInt, "VarInt"),
        (construct.Bytes(2), "Bytes"),
        (construct.PascalString(construct.Byte, "utf8"), "StringEncoded"),
        (construct.GreedyRange(U8), "GreedyRange"),
        (construct.Switch(flags.a, {True: U8}), "Switch"),
        (construct.IfThenElse(flags.a, U8, String), "IfThenElse"),
        (Struct("inner" / U8), "Struct"),
        (If(flags.a, GreedyBytes), "GreedyBytes"),
        (If(lambda context: True, U8), "function"),
        (If(flags.a == 1, U8), "BinExpr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unknown_construct_is_refused_by_name_and_place(node, named):
    with pytest.raises(SchemaError, match=rf"^TOY\.odd: the walker does not understand {named} "):
        walk([toy("odd" / node)], Dialect())


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (["TOY" / U8], "TOY: the walker does not understand UInt"),
        (["TOY" / Struct(Header(1))], "a Struct of a header and a body"),
        (["TOY" / Struct(Header(1), "body" / Struct())], "TOY.body: .* Struct"),
        (["TOY" / Struct("header" / U8, Body())], "TOY.header: .* UInt"),
        (
            ["TOY" / Struct("header" / BitStruct("type" / Const(1, Nibble), "n" / Nibble), Body())],
            "TOY.header.n: .* BitsInteger",
        ),
        ([toy(block("Size", construct.Int8ub))], "TOY.properties.Size: .* FormatField"),
        ([toy(block("TraceID"))], "spell the property TraceID as TraceId"),
        ([toy("n" / U8, "odd" / If(this.n, U8))], "is not a flag of this packet"),
        ([toy("rest" / GreedyBytes, "n" / U8)], "TOY.rest takes the rest"),
        ([toy("class" / U8)], "'class' cannot be the name of a field"),
        ([toy("a" / U8)], "TOY field a is declared twice"),
        ([toy(), toy(name="TWIN")], "packet type 1 is declared twice"),
        ([toy(), toy(packet_type=2)], "packet name TOY is declared twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_schema_that_generators_could_not_reproduce_is_refused(schema, cause):
    with pytest.raises(SchemaError, match=cause):
        walk(schema, Dialect())


@pytest.mark.parametrize(
    ("expression", "true_for"),
    [
        (flags.a, [1, 3]),
        (~flags.b, [0, 1]),
        (flags.a & ~flags.b, [1]),
        (~(flags.a | flags.b), [0]),
        ((flags.a | flags.b) & ~(flags.a & flags.b), [1, 2]),
    ],
    ids=["a", "not b", "a and not b", "neither", "just one"],
)
def test_condition_holds_for_the_same_flags_as_its_expression(expression, true_for):
    [packet] = walk([toy(Check(expression), "n" / If(expression, U8))], Dialect()).packets
    assert [bits for bits in range(4) if packet.body[0].when.holds(bits)] == true_for
    assert [bits for bits in range(4) if not packet.forbidden.holds(bits)] == true_for
