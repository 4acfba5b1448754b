"""Dissectors for protocols that are nothing like TBus. One run of tshark loads them all."""

import re
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import ANY
from xml.etree import ElementTree

import pytest

from tbus.common.address import Address
from tbus.common.pcap import Capture
from tbus.generators.dissectors.wireshark import render
from tbus.spec.schema.analysis import fields_of, is_member, walk
from tbus.spec.schema.expressions import ITEM
from tests.generators.wireshark.other_protocols import PROTOCOLS, samples, verdicts

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=[*PROTOCOLS])
SENSOR, WIDE = PROTOCOLS["sensor"], PROTOCOLS["wide"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dissectors")
    for protocol in PROTOCOLS.values():
        [(name, text)] = render(protocol).items()
        (folder / name).write_text(text, "utf-8")
    return folder


@contextmanager
def recording(folder):
    """Gives `connect(protocol)`, which gives the client's end of a new connection."""
    with (folder / "all.pcap").open("wb") as file:
        capture, ports = Capture(file), iter(range(20000, 60000))
        yield lambda protocol: capture.connect(
            0, Address("127.0.0.2", next(ports)), Address("127.0.0.1", protocol.port)
        )[0]


def tshark(folder, *options):
    scripts = [f"-Xlua_script:{folder / name}.lua" for name in PROTOCOLS]
    command = ["tshark", "-n", *scripts, "-r", folder / "all.pcap", *options]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0 and "Lua" not in done.stderr, done.stderr
    assert "_ws.lua.error" not in done.stdout and "Lua Error" not in done.stdout
    return done.stdout


def frames(folder, *options):
    layers = " ".join([*PROTOCOLS, "_ws.lua.error"])
    return ElementTree.fromstring(tshark(folder, "-Ytcp.len>0", "-Tpdml", f"-J{layers}", *options))


@cache
def member_names(protocol):
    """The filter names, without the protocol's, of the values that a decoded packet has."""
    return {
        ".".join(name for name in (*path, field.name) if name != ITEM)
        for message in protocol.schema.messages
        for path, type_ in walk(message.struct)
        for field in fields_of(type_)
        if is_member(field)
    }


def expected_values(plain, name=""):
    """The numbers and strings of a packet in wire order, each with its filter name."""
    if isinstance(plain, dict):
        named = ((f"{name}.{key}".lstrip("."), value) for key, value in plain.items())
        return [each for key, value in named for each in expected_values(value, key)]
    if isinstance(plain, list):
        return [each for item in plain for each in expected_values(item, name)]
    if plain == "":
        return []
    if isinstance(plain, float):
        plain = pytest.approx(plain, rel=1e-5, abs=0, nan_ok=True)
    elif isinstance(plain, str):  # XML respells the characters that cannot be printed
        text = plain.replace("\0", "\N{SYMBOL FOR NULL}")
        plain = text if text.isprintable() else ANY
    return [(name, plain)]


def shown_values(packet, protocol, types):
    found, names = [], member_names(protocol)
    for node in packet.iter("field"):
        type_, text = types.get(node.get("name"), "FT_NONE"), node.get("show")
        name = re.sub(r"^\w+\.|_(uint|int|float|string|bytes)$", "", node.get("name"))
        if name not in names or type_ == "FT_NONE" or not text:
            continue
        if type_ == "FT_BOOLEAN":
            found.append((name, text in ("1", "True")))
        elif type_ in ("FT_FLOAT", "FT_DOUBLE"):
            found.append((name, float(text)))
        elif type_ == "FT_BYTES":
            found.append((name, node.get("value")))
        else:
            found.append((name, text if type_ == "FT_STRING" else int(text)))
    return found


@pytest.fixture(scope="module")
def types(folder):
    """Wireshark's type for each filter name. No name may have two."""
    scripts = [f"-Xlua_script:{folder / name}.lua" for name in PROTOCOLS]
    listing = subprocess.run(["tshark", "-G", "fields", *scripts], capture_output=True, check=True)
    pattern = rf"^F\t.*?\t((?:{'|'.join(PROTOCOLS)})\.\S+)\t(\w+)"
    found = re.findall(pattern, listing.stdout.decode(), re.M)
    assert len(dict(found)) == len(found)
    return dict(found)


@pytest.fixture(scope="module")
def single_packets(folder):
    """By protocol: the frame of each packet of its `verdicts`."""
    with recording(folder) as connect:
        for protocol in PROTOCOLS.values():
            for data in verdicts(protocol):
                connect(protocol).segment(0, 0x18, data)  # PSH and ACK
    # Without reassembly, a packet that is cut off is flagged and not waited for.
    shown = iter(frames(folder, "-otcp.desegment_tcp_streams:FALSE"))
    return {each: [next(shown) for _ in verdicts(each)] for each in PROTOCOLS.values()}


@each_protocol
def test_agrees_with_the_python_codec(protocol, single_packets, types):
    faults = {f"{protocol.name}.malformed", f"{protocol.name}.incomplete"}
    for (data, plain), frame in zip(
        verdicts(protocol).items(), single_packets[protocol], strict=True
    ):
        packet, *more = frame.findall(f"proto[@name='{protocol.name}']")
        is_valid = not more and faults.isdisjoint(node.get("name") for node in packet.iter())
        assert is_valid == (plain is not None), data.hex()
        if is_valid:
            expected = expected_values(plain)
            if protocol.schema.frame.tag:
                assert packet.get("showname") == f"{protocol.title}, {expected.pop(0)[1]}"
            assert shown_values(packet, protocol, types) == expected, data.hex()


def test_names_that_would_collide_get_their_type_added(types):
    assert (types["sensor.body.id"], types["sensor.body.id_uint"]) == ("FT_STRING", "FT_UINT16")
    assert (types["record.malformed"], types["record.malformed_string"]) == ("FT_NONE", "FT_STRING")


@pytest.mark.parametrize("passes", [(), ("-2",)], ids=["one-pass", "two-pass"])
def test_each_packet_is_shown_once_however_it_is_cut(folder, types, passes):
    expected = []
    with recording(folder) as connect:
        for protocol in PROTOCOLS.values():
            data = b"".join(samples(protocol) * 2)
            for step in 1, 2, 3, 5, 7, 13, 20, 33, len(data):
                client = connect(protocol)
                for at in range(0, len(data), step):
                    client.send(0, data[at : at + step])
                plains = [verdicts(protocol)[each] for each in samples(protocol) * 2]
                start = 1 if protocol.schema.frame.tag else 0
                expected += [expected_values(plain)[start:] for plain in plains]
    packets = [node for frame in frames(folder, *passes) for node in frame.findall("proto")]
    ours = [each for each in packets if each.get("name") in PROTOCOLS]
    assert [shown_values(each, PROTOCOLS[each.get("name")], types) for each in ours] == expected


def test_info_column_filters_and_the_limit_on_waiting(folder):
    with recording(folder) as connect:
        connect(SENSOR).send(0, b"".join(samples(SENSOR)[:2]))
        connect(SENSOR).send(0, bytes.fromhex("5e0500000000") + samples(SENSOR)[3])
        connect(PROTOCOLS["rebuilt"]).send(0, samples(PROTOCOLS["rebuilt"])[0])
        connect(PROTOCOLS["branches"]).send(0, b"\1\0\3put")
        connect(WIDE).send(0, samples(WIDE)[1][:-8] + (2**40).to_bytes(8))
        connect(PROTOCOLS["strings"]).send(0, b"x" * 101)
    where = (
        'sensor.body.values == -4 or sensor.kind == "BYE" or rebuilt.points.y == 3'
        " or branches.malformed or wide.code == 18446744073709551614 or strings.incomplete"
    )
    options = "-ostrings.max_packet:100", "-Tfields", "-e_ws.col.Protocol", "-e_ws.col.Info"
    assert tshark(folder, "-Y", where, *options).splitlines() == [
        'Sensor\tHELLO id="žlab", READINGS id=513 values=[21500, -4, -2147483648]',
        "Sensor\tUnknown type [Malformed: reserved kind 5], BYE",
        "Rebuilt\tRebuilt hops=8 points=[{x=1 y=-1}, {x=2 y=3}] (3 bytes)",
        'Branches\tBranches version=1 id="" verb="put" [Malformed: no case for "put"]',
        "Wide\tWide most=576460752303423487 code=18446744073709551614 mask=72057594037927932"
        " (1099511627776 bytes) [Incomplete]",
        "Strings\tStrings [Incomplete]",
    ]


@each_protocol
def test_says_nothing_of_tbus_and_lua_5_4_reads_as_lua_5_2_does(folder, protocol):
    script = folder / f"{protocol.name}.lua"
    assert not re.search("(?i)tbus|publish|broker", script.read_text("utf-8"))
    stand_in = Path(__file__).with_name("stand_in.lua")
    lines = "".join(data.hex() + "\n" for data in verdicts(protocol)).encode()
    old, new = (
        subprocess.check_output([lua, stand_in, script], input=lines).split(b"\n")[:-1]
        for lua in ("lua5.2", "lua5.4")
    )
    assert len(old) == len(verdicts(protocol))
    assert new == old
