"""Pages and vectors of protocols that are nothing like TBus."""

import html
import io
import json
import re
from dataclasses import replace
from functools import cache

import construct as c
import markdown
import pytest
from construct import this

from tbus.codec.loading import load
from tbus.codec.plain import to_plain
from tbus.common.errors import CannotDo
from tbus.generators import site, vectors
from tbus.generators.site.annotation import annotated
from tbus.generators.site.markup import prose
from tbus.generators.site.pages import message_pages, protocol_pages
from tbus.generators.vectors.examples import examples
from tbus.generators.vectors.written import encode_plain
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.analysis import fields_of, is_member, walk
from tests.schemas import PROTOCOLS, SENSOR, samples

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
pages_of = cache(protocol_pages)


def as_html(page):
    return markdown.markdown(page, extensions=["tables", "attr_list", "md_in_html", "admonition"])


def one_packet(*fields):
    return Protocol(title="One", port=1, packets=("ONE" / c.Struct(*fields),))


@every_protocol
def test_construct_builds_and_parses_the_examples(protocol):
    for struct, message in zip(protocol.packets, protocol.schema.messages, strict=True):
        for example in examples(protocol, message):
            assert struct.build(struct.parse(example.content)) == example.content


@every_protocol
def test_construct_agrees_with_the_vectors(protocol):
    def parses(struct, data):
        try:
            struct.parse_stream(stream := io.BytesIO(data))
        except (c.ConstructError, UnicodeError):
            return False
        return not stream.read()

    lines = pages_of(protocol)["downloads/vectors.jsonl"].splitlines()
    found = [*map(json.loads, lines)]
    assert len({each["name"] for each in found}) == len(found)
    assert {key for each in found for key in each} == {"name", "hex", "packet", "malformed"}
    for vector in found:
        is_parsed = any(parses(each, bytes.fromhex(vector["hex"])) for each in protocol.packets)
        assert is_parsed == ("packet" in vector), vector


@every_protocol
def test_an_example_can_be_written_as_it_is_decoded(protocol):
    for data in samples(protocol):
        packet = load(protocol).CODEC.decode(data)
        plain = to_plain(packet)
        if protocol.schema.frame.tag:
            del plain["type"]
        assert encode_plain(protocol, protocol.schema.message(packet.NAME), plain) == data


@every_protocol
def test_annotations_have_every_byte_once(protocol):
    made_up = [each for message in protocol.schema.messages for each in examples(protocol, message)]
    for data in (*samples(protocol), *(each.content for each in made_up)):
        lines = list(annotated(protocol, data))
        assert b"".join(line.content for line in lines) == data
        assert all(line.content and line.name and line.meaning for line in lines)


@every_protocol
def test_a_page_has_every_field_in_its_diagram_table_and_examples(protocol):
    pages = pages_of(protocol)
    assert not re.search("(?i:tbus)|PUBLISH", "".join(pages.values()))
    for message in protocol.schema.messages:
        own = [pages[page.path].replace("<wbr>", "") for page in message_pages(protocol, message)]
        split = [re.split("## Fields|## Examples", page) for page in own]
        fields = [field for _, type_ in walk(message.struct) for field in fields_of(type_)]
        for field in filter(is_member, fields):
            assert any(all(field.title in each for each in sections) for sections in split), field


def test_properties_and_inner_packets_are_made_up_too():
    [carrier] = tbus(None, ["resilient"]).carriers
    for protocol, name, wanted in (
        (tbus(), "PUBLISH", {"Topic", "Timeout", "ResponseDestination", "PacketId", "Payload"}),
        (tbus(), "BULK", {"Reason", "ReasonString"}),
        (carrier, "DATA", {"Sequence", "AckNumber", "ClientId"}),
    ):
        unwritten = replace(protocol, folder=None)
        first, *_ = examples(unwritten, unwritten.schema.message(name))
        assert wanted < {line.name for line in annotated(unwritten, first.content)}


def test_a_counted_array_is_explained_item_by_item():
    lines = annotated(SENSOR, samples(SENSOR)[1])
    assert [(line.content.hex(), line.name, line.meaning) for line in lines] == [
        ("5e", "Magic", "94"),
        ("02", "Kind", "2 READINGS"),
        ("00000010", "Body length", "16 bytes"),
        ("0201", "Body.Id", "513"),
        ("0003", "Body.Values count", "3 items"),
        ("000053fc", "Body.Values[0]", "21500"),
        ("fffffffc", "Body.Values[1]", "-4"),
        ("80000000", "Body.Values[2]", "-2147483648"),
    ]


def test_made_up_examples_show_each_case_and_pass_each_check():
    choice = PROTOCOLS["choice"]
    kinds = {each.content[0] for each in examples(choice, choice.schema.messages[0])}
    assert len(kinds) == 4 and {1, 4} < kinds and kinds & {2, 3}
    fields = [("n" * n / c.Int16ub, c.Check(this["n" * n] == 1000 + n)) for n in range(1, 9)]
    strict = one_packet(*(each for pair in fields for each in pair))
    [example] = examples(strict, strict.schema.messages[0])
    assert example.content == b"".join((1000 + n).to_bytes(2) for n in range(1, 9))


def test_an_example_that_cannot_be_had_is_reported(tmp_path):
    never = one_packet("n" / c.Int8ub, c.Check(this.n > 300))
    with pytest.raises(CannotDo, match="cannot make up a valid ONE"):
        vectors.build(never)
    (tmp_path / "examples.toml").write_text('HELLO.examples = [{ name = "hi", body = { di = 1 } }]')
    with pytest.raises(CannotDo, match="'hi' is no valid HELLO: it has no field 'di'"):
        vectors.build(replace(SENSOR, folder=tmp_path))


@pytest.mark.parametrize(
    "doc",
    [
        "odd ` <script>x</script>",
        "``<b>` `a`{: onclick=x} [a](b) ![a](b) <http://a> &amp; *a* _a_ \\`<i>`",
        "!!! note\n    a",
        "- a",
        "2024. a",
        "# a\n\n---\n\n    b | c",
    ],
)
def test_documentation_stays_text(doc):
    shown = as_html(prose(doc))
    assert set(re.findall("<([^/>][^>]*)>", shown)) <= {"p", "code"}
    words = html.unescape(re.sub("<[^>]*>", "", shown))
    assert re.sub(r"[`\s]", "", words) == re.sub(r"[`\s]", "", doc)


def test_awkward_names_stay_text():
    pages = pages_of(PROTOCOLS["awkward_names"])
    shown = as_html(pages["index.md"] + pages["packets/awkward_names.md"])
    assert "<script" not in shown and "<names" not in shown
    for words in ("Awkward <names>", "<script>alert(1)</script> \\", "Two lines | {{ 7 * 7 }}"):
        assert words in html.unescape(shown)


def test_the_site_of_another_protocol_builds_and_never_says_tbus():
    built = site.build(replace(SENSOR, title="Sensor <i>&"))
    assert {"index.html", "packets/readings.html", "vectors.html"} < set(built)
    assert "downloads/vectors.jsonl" in built
    assert b"Thousandths of a degree." in built["packets/readings.html"]
    for name, content in built.items():
        assert not re.search(rb"(?i:tbus)|PUBLISH|Sensor <i>", name.encode() + content), name
