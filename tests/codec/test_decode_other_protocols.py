"""`tbus-decode --protocol`, with schema files as users write them, and with MQTT."""

import re
import sys

import pytest

from tbus.codec.decode.cli import Side, decode
from tbus.common.errors import CannotDo
from tbus.spec.loading import load_protocol
from tests.codec.test_decode_command import records, run
from tests.schema_files import HEAD, SENSOR, TWO_SIDES

ONE_BYTE = HEAD + 'PACKET = Struct("a" / Byte)\n'
CONNECT_4, CONNECT_5 = "100c00044d5154540402003c0000", "100d00044d5154540502003c000000"
PUBLISH = "3006000161006869"  # in version 5, its 00 is the size of no properties


@pytest.fixture
def schema(tmp_path):
    def write(text, name="toy.py"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def decoded(capsys):
    """The exit code, the records and standard error."""

    def call(protocol, text, sender=None):
        code = decode([text], protocol, sender)
        output, errors = capsys.readouterr()
        return code, records(output), errors

    return call


def test_stream_on_stdin_prints_what_construct_parses(schema):
    wrapped = b"020000000a0002ff\nffffff00000015\n"
    stdin = b"0100000003026869 090000000100\n" + wrapped + b"0100000001ff\n"
    code, output, errors = run("--protocol", schema(SENSOR), "-", stdin=stdin)
    assert (code, errors) == (1, "")
    assert records(output) == [
        {"kind": "hello", "body": {"name": "hi"}},
        {"kind": 9, "body": "00"},
        {"kind": "data", "body": {"values": [-1, 21]}},
        {"malformed": "field runs past its container", "offset": 5, "field": "body.name"},
    ]


def test_values_are_constructs_own_in_json(schema, decoded):
    fields = """PACKET = Struct(
        "items" / Hex(Byte), "_skipped" / Byte, "flags" / FlagsEnum(Byte, a=1, b=2),
        "absent" / If(this["items"] == 0, Byte), "half" / Computed(this["items"] / 2),
        "far" / Float16b, "malformed" / Hex(Bytes(1)))"""
    wanted = {"items": 3, "flags": {"a": True, "b": False}, "absent": None, "half": 1.5}
    wanted |= {"far": "-Infinity", "malformed": "ab"}
    assert decoded(schema(HEAD + fields), "030001fc00ab") == (0, [wanted], "")


def test_error_inside_construct_makes_the_packet_malformed(schema, decoded):
    path = schema(HEAD + 'PACKET = Struct("a" / Byte, "b" / Computed(1 / this.a))')
    code, [first, second], _ = decoded(path, "0200")
    assert (code, first, second["offset"]) == (1, {"a": 2, "b": 0.5}, 1)
    assert "ZeroDivisionError" in second["malformed"]


def test_each_side_has_its_own_packets(schema, decoded):
    path, as_server = schema(TWO_SIDES), [{"status": 1}, {"status": 2}]
    assert decoded(path, "0102", Side.CLIENT) == (0, [{"ask": 1, "what": 2}], "")
    assert decoded(path, "0102", Side.SERVER) == (0, as_server, "")
    assert decoded(path, "07") == (0, [{"status": 7}], "")
    assert decoded(path, "07", Side.CLIENT)[0] == 1
    code, found, note = decoded(path, "0102")
    assert (code, found) == (0, [{"ask": 1, "what": 2}]) and "--from" in note


def test_whole_lines_of_the_server_are_not_joined_into_a_packet_of_the_client(schema):
    path = schema(HEAD + "FROM_CLIENT = Bytes(16)\nFROM_SERVER = Int64ul")
    code, output, _ = run("--protocol", path, "-", stdin=b"0100000000000000\n" * 2)
    assert (code, records(output)) == (0, [1, 1])


@pytest.mark.parametrize(
    ("before", "payload"),
    [
        ("", "006869"),
        (CONNECT_4, "006869"),
        (CONNECT_5, "6869"),
        ("2003000000", "6869"),
        (CONNECT_4 + CONNECT_5, "6869"),
        (CONNECT_5 + CONNECT_4, "006869"),
    ],
)
def test_mqtt_version_follows_from_the_packets_before(decoded, before, payload):
    code, [*_, last], errors = decoded("mqtt", before + PUBLISH)
    assert (code, last["payload"], errors) == (0, payload, "")


def test_mqtt_packet_of_the_other_version_is_malformed(decoded):
    code, [_, last], _ = decoded("mqtt", CONNECT_4 + "e0020000")
    assert code == 1 and "malformed" in last


@pytest.mark.parametrize("name", ["my proto-2.v1.py", "2.py", "日本.py", "None.py", "mqtt.py", "x"])
def test_file_may_have_any_name_a_bom_and_crlf(schema, decoded, name):
    path = schema(ONE_BYTE.replace("\n", "\r\n").encode("utf-8-sig"), name)
    assert decoded(path, "01") == (0, [{"a": 1}], "")
    assert load_protocol(path).name.isidentifier()


def test_file_may_import_a_neighbour_print_and_be_a_script(schema, decoded):
    schema("from construct import Byte as Number", "toy_parts.py")
    text = """from toy_parts import Number
print("loading")
PACKET = Struct("a" / Number * (lambda value, _: print("read", value)), Probe(this.a))
if __name__ == "__main__":
    raise SystemExit(3)
"""
    before = list(sys.path)
    code, found, errors = decoded(schema(HEAD + text), "01")
    assert (code, found, sys.path) == (0, [{"a": 1}], before)
    assert errors.startswith("loading\nread 1\n") and "Probe" in errors


def test_handshake_is_given_as_bytes_or_as_fields(schema):
    path = schema(ONE_BYTE + "HANDSHAKE = [b'hi', dict(a=7)]")
    assert load_protocol(path).handshake == (b"hi", b"\7")


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("PACKET = Struct(", r"toy\.py, line 3: SyntaxError"),
        ("PACKET = Strukt()", r"toy\.py, line 3: NameError"),
        ("import toy_broken", r"toy_broken\.py, line 2: SyntaxError"),
        ("raise SystemExit(3)", r"toy\.py, line 3: SystemExit"),
        ("PACKET = Byte; del PORT", "it must set PORT"),
        ("PACKET = Byte; PORT = '7000'", "it must set PORT"),
        ("FROM_CLIENT = Byte", "or both FROM_CLIENT and FROM_SERVER, and has FROM_CLIENT"),
        ("PACKET = Struct", "PACKET must be a construct"),
        ("PACKET = Byte; HANDSHAKE = 'hi'", "HANDSHAKE must be bytes"),
        ("PACKET = Struct('a' / Bytes(lambda _: 1))", r"toy\.a: a function .* with `this`"),
        ("PACKET = Struct('a' / ExprAdapter(Byte, abs, abs))", r"toy\.a: ExprAdapter .* convert"),
        ("PACKET = Struct('a' / Pointer(0, Byte))", r"toy\.a: Pointer .* wire order"),
        ("PACKET = Struct('a' / Debugger(Byte))", r"toy\.a: Debugger .* keep the construct"),
        ("PACKET = Struct('a' / PascalString(Byte, 'nope'))", r"toy\.a: the encoding nope"),
        ("PACKET = Struct('a' / Byte, 'b' / Switch(this.a, {1: Byte}, 0))", "0 is not a construct"),
        ("PACKET = Struct('a' / Byte, Bytes(sum([this.a] * 2000)))", "nested too deep"),
    ],
)
def test_faulty_file_is_refused_in_one_sentence(schema, text, sentence):
    schema("\nx = (", "toy_broken.py")
    with pytest.raises(CannotDo, match=sentence) as caught:
        load_protocol(schema(HEAD + text))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "sentence"),
    [("mqt", "the nearest is 'mqtt'"), ("gone.py", "there is no file gone.py")],
)
def test_unknown_protocol_is_refused(name, sentence):
    with pytest.raises(CannotDo, match=re.escape(sentence)):
        load_protocol(name)
