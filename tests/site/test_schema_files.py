"""Pages and vectors of users' schema files, of random schemas, and of a protocol with variants."""

import html
import json
import re
from io import BytesIO

import construct as c
import pytest

from tbus.codec.decode.records import Reader, is_sound
from tbus.generators import site
from tbus.generators.site.pages import protocol_pages
from tbus.generators.vectors import vectors
from tbus.generators.vectors.examples import examples
from tbus.generators.vectors.spots import spots
from tbus.spec.loading import load_protocol
from tests.random_schemas import random_protocol
from tests.schema_files import HEAD, SENSOR, TWO_SIDES
from tests.site.test_any_protocol import as_html, one_packet

NESTED = """PACKET = Struct(
    "size" / Byte,
    "kind" / Byte,
    "extra" / If(this.kind == 2, Short),
    "body" / FixedSized(this.size - 1, Switch(this.kind, {
        1: Struct("verb" / CString("ascii"), "argument" / Switch(this.verb, {
            "get": Struct("<b>key</b> `|_" / BitStruct("<i>" / Flag, Padding(7))),
            "index": Struct("ratio" / Float16b),
        }, default=Error)),
        2: Struct("note" / Optional(PascalString(VarInt, "utf16"))),
        3: Error,
    })),
)"""


def loaded(folder, text):
    (folder / "toy.py").write_text(text)
    return load_protocol(folder / "toy.py")


def parsed_whole(packet, data):
    """None if Construct refuses the bytes."""
    try:
        packet.parse_stream(stream := BytesIO(data))
    except (c.ConstructError, UnicodeError, OverflowError):
        return None
    return not stream.read()


def assert_construct_agrees(protocol, found):
    variants = {each.variant: each for each in protocol.variants}
    assert len({each["name"] for each in found}) == len(found)
    for vector in found:
        data, variant = bytes.fromhex(vector["hex"]), variants[vector.get("variant", "")]
        verdicts = {parsed_whole(each, data) for each in variant.packets} - {None}
        assert verdicts == ({True} if "packet" in vector else set()), vector["name"]


@pytest.mark.parametrize("text", [SENSOR, TWO_SIDES, HEAD + NESTED], ids=["one", "two", "nested"])
def test_vector_is_what_construct_and_tbus_decode_say(tmp_path, text):
    protocol = loaded(tmp_path, text)
    found = json.loads(json.dumps(vectors(protocol), allow_nan=False))
    assert_construct_agrees(protocol, found)
    senders = {each.variant: each.sender for each in protocol.variants}
    assert {each.get("variant", "") for each in found} == set(senders)
    for vector in (each for each in found if len(each["hex"]) < 2000):
        read = Reader(protocol, senders[vector.get("variant", "")]).read(
            bytes.fromhex(vector["hex"])
        )
        assert read == [vector["packet"]] if "packet" in vector else not is_sound(read)


def test_vectors_reach_every_case_and_edge(tmp_path):
    found = vectors(loaded(tmp_path, SENSOR))
    packets = [each["packet"] for each in found if "packet" in each]
    names = [each["body"]["name"] for each in packets if each["kind"] == "hello"]
    lists = [each["body"]["values"] for each in packets if each["kind"] == "data"]
    assert {0, 255} < {each["kind"] for each in packets}
    assert {0, 255} < {*map(len, names)} and {0, 65535} < {*map(len, lists)}
    assert {-(2**31), 2**31 - 1} < {value for values in lists for value in values}
    for case in "hello", "data", "other":
        assert any(case in each["name"] and "malformed" in each for each in found)


def test_vectors_fill_an_outer_prefix_and_cross_a_varints_steps():
    inner = c.Struct("name" / c.PascalString(c.VarInt, "utf8"), "last" / c.Optional(c.Byte))
    found = vectors(one_packet("body" / c.Prefixed(c.Byte, inner)))
    valid = [each for each in found if "packet" in each]
    bodies = [each["packet"]["body"] for each in valid]
    assert {0, 127, 128} < {len(each["name"]) for each in bodies}
    assert any(each["hex"].startswith("ff") for each in valid)
    assert {"last" in each for each in bodies} == {False, True}


def test_each_case_has_a_page_with_its_layout_and_an_example(tmp_path):
    pages = protocol_pages(loaded(tmp_path, SENSOR))
    assert re.findall(r"\[(\w+)\]\(toy/\1\.md\)", pages["packets/toy.md"]) == [
        "hello",
        "data",
        "other",
    ]
    diagram, fields, example = re.split("## Fields|## Examples", pages["packets/toy/data.md"])
    assert "always 2 (data)" in diagram and "<b>values</b>" in diagram and "name" not in diagram
    assert "| body.values | list of i32 |" in fields
    assert "| `00 02` | body.values count | 2 items |" in example


def test_nested_cases_have_pages_and_labels_stay_text(tmp_path):
    built = site.build(loaded(tmp_path, HEAD + NESTED))
    pages = {name[12:-5]: page.decode() for name, page in built.items() if "packets/toy/" in name}
    assert set(pages) == {"case_1", "case_1-get", "case_1-index", "case_2", "case_3", "other"}
    assert "<b>extra</b>" in pages["case_2"] and "<b>extra</b>" not in pages["case_1"]
    assert "No valid packet" in pages["case_3"]
    page = pages["case_1-get"]
    assert "<b>key" not in page and "<i>" not in page
    assert html.unescape(page).count("<b>key</b> `|_") >= 3


def test_each_side_has_its_pages(tmp_path):
    pages = protocol_pages(loaded(tmp_path, TWO_SIDES))
    assert "sent by the server" in pages["packets/from_server.md"]
    assert '<a href="packets/from_client.md">' in as_html(pages["index.md"])


def test_each_version_of_mqtt_has_its_pages_and_vectors():
    protocol = load_protocol("mqtt")
    pages = protocol_pages(protocol)
    assert "Properties" in pages["packets/v5/publish.md"]
    assert "Properties" not in pages["packets/v311/publish.md"]
    assert "packets/v311/auth.md" not in pages
    found = [*map(json.loads, pages["downloads/vectors.jsonl"].splitlines())]
    assert_construct_agrees(protocol, [each for each in found if len(each["hex"]) < 2000][::3])
    valid = {(each["variant"], each["packet"]["type"]) for each in found if "packet" in each}
    assert len(valid) == 14 + 15


def unshown(protocol):
    [message] = protocol.schema.messages
    shown = {place for each in examples(protocol, message) for place in each.places}
    return [spot.name for spot in spots(message) if spot.place not in shown]


def test_examples_are_found_where_one_key_decides_many_things():
    kinds, this = range(1, 25), c.this
    option = c.Struct("t" / c.Byte, "v" / c.Switch(this.t, {7: c.Short, 9: c.CString("utf8")}))
    protocol = one_packet(
        "kind" / c.Short,
        "words" / c.Byte,
        *(f"only{kind}" / c.If(this.kind == 1000 * kind, c.Byte) for kind in kinds),
        "body" / c.Switch(this.kind, {1000 * kind: c.Byte[kind] for kind in kinds}),
        "options" / c.RepeatUntil(c.obj_.t == 255, option),
        "rest" / c.FixedSized(this.words * 4 - 1, c.Struct("text" / c.GreedyString("ascii"))),
        c.Check(this.words > 5),
    )
    assert unshown(protocol) == []


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))]
)
def test_random_schema_has_pages_and_vectors_that_construct_agrees_with(seed):
    protocol = random_protocol(seed)
    lines = protocol_pages(protocol)["downloads/vectors.jsonl"].splitlines()
    found = [*map(json.loads, lines)]
    assert_construct_agrees(protocol, found)
    is_one_byte = len(found[0]["hex"]) == 2  # and so cannot be cut short
    assert "packet" in found[0] and ("malformed" in found[-1] or is_one_byte)
