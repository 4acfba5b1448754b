"""What a service file may hold, and what comes of it."""

import subprocess
import sys

import construct
import pytest

from tbus.codec.loading import load
from tbus.codec.runtime import MalformedPacket
from tbus.common.errors import CannotDo
from tbus.generators import cli, output
from tests import schemas
from tests.generators.cpp.building import program, run
from tests.generators.stubs.service_files import AWKWARD, HOUSE, generated, imported, written
from tests.shared_files import CHECKOUT


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "at least one entry in TOPICS or SERVICES"),
        ("TOPICS = [1]", "TOPICS must be a dict from a name to (topic, payload)"),
        ("TOPICS = {'a/b': Byte}", "has the key 'a/b'; write a name"),
        ("TOPICS = {'čaj': ('a', Byte)}", "an ASCII letter"),
        ("SERVICES = {'a': ('a', Byte)}", "must be (topic, request, response)"),
        ("SERVICES = {'a': ('a', Byte, None)}", "a.response: the payload must be a construct"),
        ("TOPICS = {'a': ('', Byte)}", "a: the topic '' is empty"),
        ("TOPICS = {'a': ('$SYS/a', Byte)}", "begins with $"),
        ("TOPICS = {'a': ('a/+/b', Byte)}", "write a parameter"),
        ("TOPICS = {'a': ('a/#/b', Byte)}", "only as its whole last level"),
        ("TOPICS = {'a': ('a/x{y}', Byte)}", "braces only around a whole level"),
        ("TOPICS = {'a': ('a\\ud800', Byte)}", "lone surrogate"),
        ("TOPICS = {'a': ('a/{rest}/#', Byte)}", "the parameter rest twice"),
        ("TOPICS = {'a_b': ('a', Byte), 'aB': ('b', Byte)}", "a_b and aB would get the same name"),
        ("TOPICS = {'a': ('sensors/{room}/temp', Byte)}", "too; write 'sensors/temp/{room}'"),
        ("TOPICS = {'a': ('a/{x}/b/#', Byte)}", "after a parameter"),
        ("TOPICS = {'a': ('a/{x}/', Byte)}", "write 'a/{x}'"),
        ("TOPICS = {'a': ('{x}/b', Byte)}", "every topic; write 'b/{x}'"),
        ("TOPICS = {'all': ('#', Byte)}", "every topic; write 'all/#'"),
        ("TOPICS = {'a': ('t', Byte), 'b': ('t', Byte)}", "app.a and app.b: both have the topic"),
        ("TOPICS = {'a': ('t/#', Byte), 'b': ('t/b/c', Byte)}", "'t/#' would consume 't/b/c'"),
        ("TOPICS = {'a': ('t/c/d', Byte), 'b': ('t/{x}', Byte)}", "as in 't/b/{x}'"),
        ("TOPICS = {'a': ('t/{x}', Byte), 'b': ('t/{x}/{y}', Byte)}", "as in 't/a/{x}'"),
        ("TOPICS = {'a': ('t', Byte)}; SERVICES = {'b': ('t/{x}', Byte, Byte)}", "consume 't';"),
        (
            "SERVICES = {'a': ('a', Pass, Struct('n' / Byte, 'b' / Bytes(lambda c: c.n)))}",
            "a.response.b: a function cannot be translated; write it with `this`",
        ),
        ("TOPICS = {'a': ('a', Struct('b' / GreedyBytes, 'c' / Byte))}", "a.b: it takes the rest"),
        ("TOPICS = {'a': ('a', Bytes(this.n))}", "app.py: a: "),
        ("TOPICS = {'a': ('a', Nope)}", "line 2: NameError"),
    ],
)
def test_bad_file_is_refused_with_the_place_and_nothing_is_written(tmp_path, text, cause):
    with pytest.raises(CannotDo) as refusal:
        cli.gen("python-stubs", tmp_path / "out", services=[written(tmp_path, text)])
    assert cause in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("target", "arguments", "cause"),
    [
        ("python-stubs", {}, "add --services"),
        ("scapy", {"services": [HOUSE]}, "for the targets python, python-stubs, cpp, wireshark"),
        ("wireshark", {"services": [HOUSE], "protocol": "mqtt"}, "only for TBus"),
        ("wireshark", {"protocol": str(HOUSE)}, "with --services"),
        ("cpp", {"services": [HOUSE, HOUSE]}, "two service files have the name house"),
        ("cpp", {"services": [HOUSE.with_name("absent.py")]}, "there is no file"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, target, arguments, cause):
    with pytest.raises(CannotDo, match=cause):
        cli.gen(target, tmp_path, **arguments)


def test_filter_may_not_take_in_a_topic_of_another_file(tmp_path):
    other = written(tmp_path, "TOPICS = {'boiler': ('heating/boiler/state', Byte)}")
    with pytest.raises(CannotDo, match=r"house\.heat and app\.boiler: the filter 'heating/#'"):
        cli.gen("python-stubs", tmp_path, services=[other, HOUSE])


def test_generating_again_leaves_the_users_files_alone(tmp_path):
    path = written(tmp_path, "SERVICES = {'a': ('a', Byte, Byte)}")
    cli.gen("python-stubs", tmp_path, services=[path])
    (mine := tmp_path / "app_stubs/mine.py").write_text("mine")
    written(tmp_path, "SERVICES = {'b': ('b', Byte, Byte)}")
    assert cli.gen("python-stubs", tmp_path, check=True, services=[path]) == 1
    cli.gen("python-stubs", tmp_path, services=[path])
    text = (stubs := tmp_path / "app_stubs/stubs.py").read_text()
    assert "def call_b" in text and mine.read_text() == "mine"
    stubs.write_text(text + "# my implementation\n")
    with pytest.raises(CannotDo, match="has been edited"):
        cli.gen("python-stubs", tmp_path, services=[path])


# Every packet of the test protocols as a payload, with its bytes, sound and damaged.
PACKETS = {
    f"p{number}": (protocol, at)
    for number, (protocol, at) in enumerate(
        (each, at) for each in schemas.PROTOCOLS.values() for at in range(len(each.packets))
    )
}
EVERY_TYPE = f"""from {__name__} import PACKETS
TOPICS = {{name: (name, protocol.packets[at]) for name, (protocol, at) in PACKETS.items()}}
"""


def verdicts():
    """The name of a payload, some bytes, and what the protocol's own codec writes for them."""
    for name, (protocol, at) in PACKETS.items():
        codec = load(protocol).CODEC
        for data in *schemas.samples(protocol), *schemas.damaged(protocol)[::7]:
            try:
                packet = codec.decode(data)
                is_it = protocol.schema.messages[at].name == packet.NAME
                yield name, data, codec.encode(packet) if is_it else None
            except MalformedPacket:
                yield name, data, None


def test_payload_is_read_and_written_as_the_packet_of_a_schema_file(tmp_path):
    payloads = imported(tmp_path, written(tmp_path, EVERY_TYPE)).payloads
    for name, data, wanted in verdicts():
        decode, encode = (getattr(payloads, f"{verb}_{name}") for verb in ("decode", "encode"))
        if wanted is None:
            with pytest.raises(payloads.MalformedPacket):
                decode(data)
        else:
            assert encode(decode(data)) == wanted


@pytest.mark.slow
def test_cpp_reads_and_writes_every_type_as_python_does(tmp_path):
    files = generated("cpp", written(tmp_path, EVERY_TYPE))
    files["main.cpp"] = """#include <app_stubs/stubs.hpp>
        #include <iostream>
        using namespace app_stubs::codec;
        int main() {
            for (std::string name, hex; std::cin >> name >> hex;) try {
                tbus::Bytes data;
                for (std::size_t at = 1; at < hex.size(); at += 2) {
                    data.push_back(static_cast<unsigned char>(std::stoi(hex.substr(at, 2), 0, 16)));
                }
                CASES
                for (const auto byte : data) std::printf("%02x", byte);
                std::puts("");
            } catch (const tbus::InvalidPayload&) { std::puts("bad"); }
        }""".replace(
        "CASES",
        "\n".join(
            f'if (name == "{name}") data = encode{name.upper()}(decode{name.upper()}(data));'
            for name in PACKETS
        ),
    )
    cases = list(verdicts())
    lines = "".join(f"{name} x{data.hex()}\n" for name, data, _ in cases)
    printed = run(program(files, ["main.cpp"]), input=lines).splitlines()
    assert printed == ["bad" if wanted is None else wanted.hex() for _, _, wanted in cases]


BARE = {
    "Struct()": {},
    "Padding(2)": None,
    "Const(b'hi')": None,
    "GreedyBytes": b"\0ab",
    "Flag": True,
    "ZigZag": -300,
    "Enum(Byte, a=1)": 1,
    "OneOf(Byte, [1])": 1,
    "Optional(Int16ub)": None,
    "CString('utf16')": "č",
    "PrefixedArray(VarInt, PascalString(Byte, 'ascii'))": ["a", ""],
    "Array(2, Array(1, Float16l))": [[1.5], [2.0]],
    "RepeatUntil(obj_ == 0, Byte)": [1, 0],
    "Sequence(Byte, GreedyBytes)": [1, b"a"],
    "FlagsEnum(Byte, a=1)": {"a": True},
    "Aligned(4, Byte)": 1,
    "Struct('n' / Byte, 'x' / Struct('d' / Bytes(this._root.n)))": {"n": 1, "x": {"d": b"a"}},
}
BARE_FILE = "TOPICS = {%s}" % ", ".join(f"'t{at}': ('{at}', {it})" for at, it in enumerate(BARE))  # noqa: UP031


def test_any_construct_can_be_a_whole_payload(tmp_path):
    payloads = imported(tmp_path, written(tmp_path, BARE_FILE)).payloads
    for at, (source, value) in enumerate(BARE.items()):
        data = eval(source, vars(construct)).build(value)
        decoded = getattr(payloads, f"decode_t{at}")(data)
        assert getattr(payloads, f"encode_t{at}")(decoded) == data, source


@pytest.mark.slow
def test_any_construct_compiles_as_a_whole_payload_in_cpp(tmp_path):
    files = generated("cpp", written(tmp_path, BARE_FILE))
    run(
        program(files | {"main.cpp": "#include <app_stubs/stubs.hpp>\nint main() {}"}, ["main.cpp"])
    )


USE = """\
from house_stubs import *
from tbus_client import AsyncTBusClient, TBusClient

class Heating(Services):
    def handle_heat(self, request: Setting, room: str) -> Setting:  # wrong
        return request

def on_reading(reading: Reading, room: str) -> None: ...

async def use(stub: Stub, async_stub: AsyncStub, reading: Reading) -> float:
    stub.subscribe(on_temperature(on_reading, room="hall"), on_average(lambda all: len(all)))
    stub.publish_temperature(reading, room="hall")
    stub.publish_temperature(reading)  # wrong
    stub.publish_temperature(21.5, room="hall")  # wrong
    stub.publish_doorbell(reading)  # wrong
    stub.call_heat(Setting(mode=Mode.ECO, note=""), room="hall").note  # wrong
    stub.call_average([Reading(celsius="hot", battery=1)])  # wrong
    stub.serve(Heating())  # wrong
    on_heat(on_reading)  # wrong
    on_doorbell(on_reading)  # wrong
    Stub(AsyncTBusClient("a"))  # wrong
    async_stub.publish_doorbell()  # wrong
    return await async_stub.call_average([reading])
"""


def test_output_passes_strict_mypy_and_each_misuse_fails_it(tmp_path):
    paths = HOUSE, AWKWARD, written(tmp_path, BARE_FILE)
    output.write(out := tmp_path / "out", "python", generated("python", *paths))
    (out / "use.py").write_text(USE)
    cache = CHECKOUT / "build" / "mypy-stubs"
    words = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "use.py"]
    words += [f"{each.stem}_stubs" for each in paths]
    printed = subprocess.run(words, cwd=out, capture_output=True, text=True).stdout
    blamed = {line.split(": ")[0] for line in printed.splitlines() if ": error: " in line}
    lines = enumerate(USE.splitlines(), 1)
    assert blamed == {f"use.py:{at}" for at, line in lines if "# wrong" in line}, printed
    run(sys.executable, "-S", "-c", "import awkward_stubs, house_stubs", cwd=out)
