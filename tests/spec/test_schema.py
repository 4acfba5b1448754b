import construct as c
import pytest
from construct import len_, this

from tbus.spec import Dialect
from tbus.spec.protocols.tbus.fields import U8, Packets, Properties, Property
from tbus.spec.protocols.tbus.packets import INLINE, Body, Header, flags
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema import SchemaError
from tbus.spec.schema.analysis import fields_of, fixed_size, members, reserved_tags
from tbus.spec.schema.build import build_schema
from tbus.spec.schema.expressions import Ref, evaluate, in_words, negated
from tests.schemas import PROTOCOLS


def toy(*fields, name="TOY", packet_type=1):
    return name / c.Struct(Header(packet_type, "b" / c.Flag, "a" / c.Flag), Body(*fields))


def built(*packets):
    return build_schema(packets, {"dialect": Dialect()}, INLINE)


def nested(depth, width):
    inner = nested(depth - 1, width) if depth else c.Byte
    return c.Struct(*(f"f{index}" / inner for index in range(width)))


def block(*titles):
    return "properties" / Properties(*(Property(1, title, U8, "") for title in titles))


def test_tbus_has_its_packets_and_flat_classes():
    schema = tbus().schema
    assert (len(schema.messages), reserved_tags(schema), schema.records) == (13, (0, 7, 15), ())
    names = " ".join(each.name for each in members(schema.message("PUBLISH").struct))
    assert names == "request priority response topic packet_id response_destination timeout payload"


def test_everything_that_a_user_of_tbus_sees_has_one_line_of_documentation():
    schema = tbus(Dialect(connect_properties=True, subscribe_properties=True)).schema
    parts = [*schema.messages, *schema.code_tables]
    parts += [each.field for message in schema.messages for each in members(message.struct)]
    parts += [code for table in schema.code_tables for code in table.codes]
    assert [part.name for part in parts if len(part.doc.splitlines()) != 1] == []


@pytest.mark.parametrize(
    ("name", "header", "size"),
    [
        ("sensor", 6, "Length"),
        ("choice", 3, "Length"),
        ("numbers", 0, "45"),
        ("packed", 3, "2 + (((High * 256) + Low) - 5)"),
        ("rebuilt", 5, "1 + (Count * 2) + Size + 2"),
        ("strings", 0, None),
        ("lists", 0, None),
    ],
)
def test_frame_is_the_shortest_header_that_tells_the_size(name, header, size):
    frame = PROTOCOLS[name].schema.frame
    assert (fixed_size(frame.header), frame.size and in_words(frame.size)) == (header, size)


def test_names_become_distinct_identifiers_and_keep_their_labels():
    [message] = PROTOCOLS["awkward_names"].schema.messages
    names = {field.label: field.name for field in message.struct.fields}
    assert [names[each] for each in ("size in `m²`", "2nd", "Value", "value")] == [
        "size_in_m2",
        "field_2nd",
        "Value",
        "value_2",
    ]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (c.Bytes(lambda context: 1), "a function cannot be translated; write it with `this`"),
        (c.ExprAdapter(c.Byte, abs, abs), "ExprAdapter cannot be reproduced.*convert the value"),
        (c.Select(c.Byte, c.Short), "Select cannot be reproduced.*Switch or If"),
        (c.Optional(c.Byte), "only other Optionals can follow"),
        (c.LazyBound(lambda: c.Byte), "a schema cannot hold itself"),
        (c.Checksum(c.Byte, sum, this.kind), "compute it in your own code"),
        (type("Mine", (c.Enum,), {"_decode": lambda *_: 0})(c.Byte), "Mine cannot be reproduced"),
        (c.ExprValidator(c.Byte, lambda *_: True), "a function cannot be translated"),
        (c.Pointer(0, c.Byte), "Pointer cannot be reproduced.*wire order"),
        (c.PascalString(c.Byte, "gbk"), "the encoding gbk is not supported"),
        (c.Bytes(this.later), r"this\['later'\] is not a field that comes before"),
        (c.Bytes(this.kind / 2), "use // for /"),
        (c.Bytes(8 // this.kind), "must be a positive constant"),
        (c.Bytes(len_(this.kind)), "is not known here"),
        (c.If(this.kind == "three", c.Byte), "is never 'three'; use one of one"),
        (c.Switch(this.kind, {1: c.Byte}), "is never 1; use one of one"),
        (c.BitStruct("n" / c.Nibble), "4 bits that do not fill a byte"),
        (c.FlagsEnum(c.Byte, both=3), "needs a name of its own"),
        (c.Array(2, c.Struct()), "its items take no bytes"),
        (c.GreedyBytes, "it takes the rest, so it must come last"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_reproduced_is_refused_with_its_place_and_a_remedy(node, cause):
    body = c.Struct("kind" / c.Enum(c.Byte, one=1), "odd" / node, "later" / c.Byte)
    with pytest.raises(SchemaError, match=rf"^TOY\.body\.odd: .*{cause}"):
        build_schema(["TOY" / c.Struct("body" / c.Prefixed(c.Byte, body))])


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        (["TOY" / nested(40, 1)], "can be nested 32 deep"),
        (["TOY" / nested(30, 2)], "can have 20,000 fields in all"),
        (["TOY" / c.Struct("n" / c.Byte[1][1][1][1][1][1][1][1][1])], "lists can be nested 8 deep"),
        (["TOY" / c.Struct("rest" / c.GreedyBytes)], "TOY: it takes the rest of the stream"),
        ([toy(block("TraceID"))], "spell the property TraceID as TraceId"),
        ([toy(block("One", "Two"))], "two of its properties have one id"),
        ([toy(block("A"))], "the field a is declared twice"),
        ([toy("n" / U8, "n" / U8)], "the field n is declared twice"),
        ([toy("inner" / Packets(tuple))], "it must exclude TOY"),
        ([toy(), toy(name="TWIN")], "a constant number near their start that differs in each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_messages_that_do_not_fit_together_are_refused(packets, cause):
    with pytest.raises(SchemaError, match=cause):
        built(*packets)


@pytest.mark.parametrize(
    ("expression", "true_for"),
    [
        (flags.a, [1, 3]),
        (~flags.b, [0, 1]),
        (flags.a & ~flags.b, [1]),
        (~(flags.a | flags.b), [0]),
        ((flags.a | flags.b) & ~(flags.a & flags.b), [1, 2]),
        (flags.a + flags.b == 1, [1, 2]),
    ],
    ids=["a", "not b", "a and not b", "neither", "just one", "sum"],
)
def test_condition_holds_for_the_same_flags_as_its_expression(expression, true_for):
    [message] = built(toy(c.Check(expression))).messages
    [check] = [field.check for field in fields_of(message.struct.fields[1].type)]
    for bits in range(4):
        values = {
            Ref(("header", name), "bool"): bool(bits & bit) for name, bit in [("a", 1), ("b", 2)]
        }
        assert evaluate(check, values) == (bits in true_for) != evaluate(negated(check), values)
