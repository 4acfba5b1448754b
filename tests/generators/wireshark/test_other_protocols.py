"""Dissectors for protocols that are nothing like TBus. One run of tshark loads them all."""

import re
import subprocess
from functools import cache
from operator import itemgetter
from pathlib import Path
from unittest.mock import ANY

import pytest

from tbus.spec.schema.analysis import content, members
from tbus.spec.schema.model import List, Switch
from tests.generators.wireshark.other_protocols import (
    GROUPS,
    PROTOCOLS,
    each_group,
    samples,
    verdicts,
)
from tests.generators.wireshark.probe import Plugins

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=[*PROTOCOLS])
SENSOR, WIDE = PROTOCOLS["sensor"], PROTOCOLS["wide"]
NAME = itemgetter(0)


@pytest.fixture(scope="module")
def plugins_of(tmp_path_factory):
    return cache(lambda group: Plugins(tmp_path_factory.mktemp(group), *GROUPS[group]()))


@pytest.fixture
def plugins(plugins_of):
    return plugins_of("usual")


def names_below(type_, prefix=""):
    match content(type_):
        case List(item):
            yield from names_below(item, prefix)
        case Switch(_, cases):
            yield from (name for case in cases for name in names_below(case.type, prefix))
    for member in members(type_):
        yield prefix + member.name
        yield from names_below(member.type, f"{prefix}{member.name}.")


@cache
def member_names(protocol):
    """The filter names, without the protocol's, of the values that a decoded packet has."""
    return {name for each in protocol.schema.messages for name in names_below(each.struct)}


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
        name = re.sub(r"^\w+\.|_(uint|int|float|string|bytes|bool)$", "", node.get("name"))
        if name not in names or type_ == "FT_NONE" or not text:
            continue
        if node.get("size") == "0":  # a computed value, which the codec does not keep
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


@pytest.mark.parametrize("group", each_group)
def test_agrees_with_the_python_codec(group, plugins_of):
    plugins = plugins_of(group)
    cases = [(each, *verdict) for each in plugins.protocols for verdict in verdicts(each).items()]
    assert any(plain is None for *_, plain in cases)
    with plugins.recording() as connect:
        for protocol, data, _ in cases:
            connect(protocol)[0].segment(0, 0x18, data)  # PSH and ACK
    # Without reassembly, a packet that is cut off is flagged and not waited for.
    frames = plugins.frames("-otcp.desegment_tcp_streams:FALSE")
    for (protocol, data, plain), frame in zip(cases, frames, strict=True):
        faults = {f"{protocol.name}.malformed", f"{protocol.name}.incomplete"}
        packet, *more = frame.findall(f"proto[@name='{protocol.name}']")
        is_valid = not more and faults.isdisjoint(node.get("name") for node in packet.iter())
        assert is_valid == (plain is not None), (protocol.name, data.hex())
        if is_valid:
            expected, shown = expected_values(plain), shown_values(packet, protocol, plugins.types)
            if protocol.schema.frame.tag:
                assert packet.get("showname") == f"{protocol.title}, {expected.pop(0)[1]}"
            # The codec lists some bit fields from the lowest up.
            assert sorted(shown, key=NAME) == sorted(expected, key=NAME), (
                protocol.name,
                data.hex(),
            )


def test_names_that_would_collide_get_their_type_added(plugins):
    types = plugins.types
    assert (types["sensor.body.id"], types["sensor.body.id_uint"]) == ("FT_STRING", "FT_UINT16")
    assert (types["record.malformed"], types["record.malformed_string"]) == ("FT_NONE", "FT_STRING")


@pytest.mark.parametrize("passes", [(), ("-2",)], ids=["one-pass", "two-pass"])
def test_each_packet_is_shown_once_however_it_is_cut(plugins, passes):
    expected, types = [], plugins.types
    with plugins.recording() as connect:
        for protocol in PROTOCOLS.values():
            data = b"".join(samples(protocol) * 2)
            for step in 1, 2, 3, 5, 7, 13, 20, 33, len(data):
                client, _ = connect(protocol)
                for at in range(0, len(data), step):
                    client.send(0, data[at : at + step])
                plains = [verdicts(protocol)[each] for each in samples(protocol) * 2]
                start = 1 if protocol.schema.frame.tag else 0
                expected += [expected_values(plain)[start:] for plain in plains]
    packets = [node for frame in plugins.frames(*passes) for node in frame.findall("proto")]
    ours = [each for each in packets if each.get("name") in PROTOCOLS]
    assert [shown_values(each, PROTOCOLS[each.get("name")], types) for each in ours] == expected


def test_info_column_filters_and_the_limit_on_waiting(plugins):
    with plugins.recording() as connect:
        connect(SENSOR)[0].send(0, b"".join(samples(SENSOR)[:2]))
        connect(SENSOR)[0].send(0, bytes.fromhex("5e0500000000") + samples(SENSOR)[3])
        connect(PROTOCOLS["rebuilt"])[0].send(0, samples(PROTOCOLS["rebuilt"])[0])
        connect(PROTOCOLS["branches"])[0].send(0, b"\1\0\3put")
        connect(WIDE)[0].send(0, samples(WIDE)[1][:-8] + (2**40).to_bytes(8))
        connect(PROTOCOLS["strings"])[0].send(0, b"x" * 101)
    where = (
        'sensor.body.values == -4 or sensor.kind == "BYE" or rebuilt.points.y == 3'
        " or branches.malformed or wide.code == 18446744073709551614 or strings.incomplete"
    )
    options = "-ostrings.max_packet:100", "-Tfields", "-e_ws.col.Protocol", "-e_ws.col.Info"
    assert plugins.tshark("-Y", where, *options).splitlines() == [
        'Sensor\tHELLO id="žlab", READINGS id=513 values=[21500, -4, -2147483648]',
        "Sensor\tUnknown type [Malformed: reserved kind 5], BYE",
        "Rebuilt\tRebuilt hops=8 points=[{x=1 y=-1}, {x=2 y=3}] (3 bytes)",
        'Branches\tBranches version=1 id="" verb="put" [Malformed: no case for "put"]',
        "Wide\tWide most=576460752303423487 code=18446744073709551614 mask=72057594037927932"
        " (1099511627776 bytes) [Incomplete]",
        "Strings\tStrings [Incomplete]",
    ]


@each_protocol
def test_says_nothing_of_tbus_and_lua_5_4_reads_as_lua_5_2_does(plugins, protocol):
    script = plugins.folder / f"{protocol.name}.lua"
    assert not re.search("(?i)tbus|publish|broker", script.read_text("utf-8"))
    stand_in = Path(__file__).with_name("stand_in.lua")
    lines = "".join(data.hex() + "\n" for data in verdicts(protocol)).encode()
    old, new = (
        subprocess.check_output([lua, stand_in, script], input=lines).split(b"\n")[:-1]
        for lua in ("lua5.2", "lua5.4")
    )
    assert len(old) == len(verdicts(protocol))
    assert new == old
