"""Dissectors for a user's own file: its filters, its two sides, its name and its numbers."""

import itertools
import re
import subprocess

import construct
import pytest
from construct import this

from tbus.spec.protocol import Protocol
from tests.generators.wireshark.probe import Plugins
from tests.generators.wireshark.schema_files import CHAT, SENSOR, from_file

CODES = """
PACKET = Struct(
    "long" / Enum(VarInt, Far=2**40),
    "signed" / Enum(Int8sb, Up=1),
    "below" / Enum(Int8sb, Down=-1),
    "n" / Int8ub,
    "twice" / Computed(this.n * 2),
)
"""
DEEP = """
PACKET = Int8ub
for _ in range(30):
    PACKET = Struct("on" / Flag, "inner" / If(this.on, Prefixed(Int8ub, Aligned(2, PACKET))))
"""


def test_filters_are_the_paths_of_the_schema_and_each_side_is_read_as_its_own(tmp_path):
    texts = {"sensor": SENSOR, "chat": CHAT, "codes": CODES, "deep": DEEP}
    sensor, chat, codes, deep = (
        from_file(tmp_path, name, port, texts[name]) for port, name in enumerate(texts, 7000)
    )
    plugins = Plugins(tmp_path, sensor, chat, codes, deep)
    with plugins.recording() as connect:
        client, _ = connect(sensor)
        for text in "0100000003026869", "020000000a000200000015fffffffc", "0900000001ff":
            client.send(0, bytes.fromhex(text))
        for port in 40000, 80:  # above and below the server's
            client, server = connect(chat, port)
            client.send(0, b"\1\2\1")
            server.send(0, b"\1\xff\xfe")
            client.send(0, b"\3")
            server.send(0, b"\1")
        connect(codes)[0].send(0, bytes.fromhex("808080808020 01 ff 15"))
        connect(deep)[0].send(
            0, b"".join(bytes([1, 2 * size]) for size in range(30, 0, -1)) + b"\7\0"
        )
    innermost = "deep" + ".inner" * 30
    where = (
        f"{innermost} == 7 or "
        '(sensor.kind == "hello" and sensor.body.name == "hi") or sensor.body == "\\xff"'
        ' or (sensor.kind == 2 and sensor.body.values == -4) or chat.kind.name == "Say"'
        ' or (chat.kind.name == "Heard" and chat.kind == 1) or (codes.long == "Far"'
        ' and codes.signed == "Up" and codes.below.name == "Down" and codes.twice == 42)'
    )
    fields = "sensor.kind sensor.body.name sensor.body.values chat.variant chat.id codes.n "
    fields += innermost
    sides = ["from_client 2", "from_client 3", "from_server -2"]
    for passes in (), ("-2",):
        rows = [" ".join(filter(None, row)) for row in plugins.rows(fields, *passes, where=where)]
        assert rows == ["1 hi", "2 21,-4", "9", *sides, *sides, "21", "7"]


def test_names_and_ports_that_wireshark_has_already(tmp_path):
    filters = {
        ("echo", 7): "echo_lua",
        ("data", 80): "data_lua",
        ("9p", 564): "protocol_9p",
        ("capture", 443): "capture_lua",  # a group of preferences
        ("contains", 53): "contains_lua",  # an operator of filters
        ("x", 23): "x_lua",
        ("text", 25): "text_lua",  # a field
        ("ethernet", 21): "ethernet_lua",  # the title of the preferences of eth
        ("Domain Name System", 22): "domain_name_system",  # only the description is taken
    }
    protocols = [from_file(tmp_path, *each, 'PACKET = Struct("n" / Int8ub)') for each in filters]
    plugins = Plugins(tmp_path, *protocols)
    with plugins.recording() as connect:
        for protocol in protocols:
            connect(protocol)[0].send(0, b"\5")
    rows = plugins.rows(" ".join(f"{name}.n" for name in filters.values()))
    assert [row.index("5") for row in rows] == [*range(len(filters))]
    told = re.findall(r'begin with "(\w+)"', plugins.notices)
    assert told == [name for name in filters.values() if name.endswith("_lua")]


@pytest.mark.slow
def test_a_sample_of_all_the_names_that_wireshark_has(tmp_path):
    listed = subprocess.check_output(["tshark", "-G", "protocols"], text=True).splitlines()
    preferences = subprocess.check_output(["tshark", "-G", "defaultprefs"], text=True)
    names = {line.split("\t")[2] for line in listed}
    groups = set(re.findall(r"(?m)^#?(\w+)\.\S+:", preferences)) - names
    chosen = sorted(name for name in names if re.fullmatch(r"[a-z][a-z0-9]*", name))[::15]
    packets = ("Packet" / construct.Struct("n" / construct.Int8ub),)
    protocols = [
        Protocol(title=name, port=port, packets=packets)
        for port, name in enumerate([*chosen, *groups], 7000)
    ]
    plugins = Plugins(tmp_path, *protocols)
    with plugins.recording() as connect:
        for protocol in protocols:
            connect(protocol)[0].send(0, b"\5")
    rows = plugins.rows(" ".join(f"{each.name}_lua.n" for each in protocols))
    assert [row.index("5") for row in rows] == [*range(len(protocols))]


def test_numbers_of_64_bits_are_compared_and_calculated_exactly(tmp_path):
    a, b = this.a, this.b
    results = [
        a + b, a - b, -a, a * 1000003, b * -3, (a & 0xFFFFFFFF) * (b & 0xFFFFFFFF), a << 20,
        a // 3, b // 7, b % 10, b % (2**62 + 1), a // (2**61 - 1), b >> 9, (a << 20) & (b << 20),
        (a + b) ^ b, (a * 5) | b,
    ]  # fmt: skip
    # In parts that a field can show.
    values = [part for each in results for part in (each >> 40, each % 2**40)]
    values += [a < b, a <= b, a > b, a >= b, a == b, a != b + 1]
    packet = construct.Struct(
        "a" / construct.Int64ub,
        "b" / construct.Int64sb,
        *(f"v{index}" / construct.Computed(each) for index, each in enumerate(values)),
        "case" / construct.Switch(a, {2**64 - 1: construct.Int8ub}, default=construct.Int16ub),
    )
    near = [0, 1, 2**32, 2**53 - 1, 2**53, 2**53 + 1, 0x7EDCBA9876543211, 2**63 - 2, 2**63 - 1]
    pairs = itertools.product([*near, 2**64 - 2, 2**64 - 1], [*near, *(~each for each in near)])
    packets = [packet.build({"a": first, "b": second, "case": 9}) for first, second in pairs]
    protocol = Protocol(title="Exact", port=7000, packets=("Exact" / packet,))
    plugins = Plugins(tmp_path, protocol)
    with plugins.recording() as connect:
        client, _ = connect(protocol)
        for data in packets:
            client.send(0, data)
    names = [each.name for each in packet.subcons]
    rows = plugins.rows(" ".join(f"exact.{name}" for name in names))
    shown = [[int({"True": 1, "False": 0}.get(text, text)) for text in row] for row in rows]
    assert shown == [[parsed[name] for name in names] for parsed in map(packet.parse, packets)]
