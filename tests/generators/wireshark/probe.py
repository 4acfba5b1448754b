"""The generated dissector, as real tshark runs it."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from tbus.common.address import Address
from tbus.common.pcap import Capture
from tbus.generators.dissectors.wireshark import render
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import Bool, Bytes, Int, List


class Bench:
    """A folder with the dissector of some kind of TBus, and one capture."""

    def __init__(self, protocol, folder):
        self.script, self.pcap = folder / "tbus.lua", folder / "bus.pcap"
        self.script.write_text(generate("wireshark", protocol)["tbus.lua"], encoding="utf-8")

    @contextmanager
    def recording(self, port=DEFAULT_PORT):
        """Gives `connect(number)`, which gives the client's and the broker's end."""
        with self.pcap.open("wb") as file:
            capture = Capture(file)
            broker = Address("127.0.0.1", port)
            yield lambda number: capture.connect(0, Address("127.0.0.2", 20000 + number), broker)

    def tshark(self, *options):
        done = subprocess.run(
            ["tshark", "-n", "-X", f"lua_script:{self.script}", "-r", self.pcap, *options],
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        assert "Lua" not in done.stderr, done.stderr
        return done.stdout

    def rows(self, fields, *options, where="tbus"):
        """The fields of each frame that matches."""
        columns = [f"-e{field}" for field in ("_ws.lua.error", *fields.split())]
        text = self.tshark("-Y", f"({where}) or _ws.lua.error", "-Tfields", *columns, *options)
        rows = [line.split("\t") for line in text.split("\n")[:-1]]
        assert not [row for row in rows if row[0]], "Lua error"
        return [row[1:] for row in rows]


class Plugins:
    """A folder with the dissectors of any protocols, and one capture."""

    def __init__(self, folder, *protocols):
        self.folder, self.protocols, self.pcap = folder, protocols, folder / "all.pcap"
        self.scripts, self.notices = [], ""
        for protocol in protocols:
            [(name, text)] = render(protocol).items()
            (folder / name).write_text(text, "utf-8")
            self.scripts.append(f"-Xlua_script:{folder / name}")
        self.names = [each.name + suffix for each in protocols for suffix in ("", "_lua")]

    @contextmanager
    def recording(self):
        """Gives `connect(protocol)`, which gives the client's and the server's end."""
        with self.pcap.open("wb") as file:
            capture, ports = Capture(file), iter(range(20000, 65536))
            yield lambda protocol, port=None: capture.connect(
                0, Address("127.0.0.2", port or next(ports)), Address("127.0.0.1", protocol.port)
            )

    def tshark(self, *options):
        return self._run(*("-n", "-r", self.pcap), *options)

    def _run(self, *options):
        command = ["tshark", *options, *self.scripts]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode == 0 and "Lua" not in done.stderr, done.stderr
        self.notices = done.stderr
        assert options[0] == "-G" or not re.search("_ws.lua.error|Lua Error", done.stdout)
        return done.stdout

    def rows(self, fields, *options, where="tcp.len > 0"):
        columns = [f"-e{field}" for field in fields.split()]
        text = self.tshark("-Y", where, "-Tfields", *columns, *options)
        return [line.split("\t") for line in text.splitlines()]

    def frames(self, *options):
        layers = " ".join([*self.names, "_ws.lua.error"])
        pdml = self.tshark("-Ytcp.len>0", "-Tpdml", f"-J{layers}", *options)
        return ElementTree.fromstring(re.sub("[\ufffe\uffff]", "?", pdml))  # XML has neither

    @cached_property
    def types(self):
        """Wireshark's type for each filter name. No name may have two."""
        pattern = rf"^F\t.*?\t((?:{'|'.join(self.names)})\.\S+)\t(\w+)"
        found = re.findall(pattern, self._run("-G", "fields"), re.M)
        assert len(dict(found)) == len(found)
        return dict(found)


def decode(protocol, packets):
    """Each in the shape of the vectors, or None unless it is shown as one sound packet."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(protocol, Path(folder))
        with bench.recording() as connect:
            for number, data in enumerate(packets):
                client, _ = connect(number)
                client.segment(0, 0x18, data)  # PSH and ACK; one segment, whatever its size
        # Without reassembly, a packet that is cut off is flagged and not waited for.
        options = (
            "-otcp.desegment_tcp_streams:FALSE",
            "-Ytcp.len>0",
            "-Tpdml",
            "-Jtbus _ws.lua.error",
        )
        pdml = bench.tshark(*options)
    assert "_ws.lua.error" not in pdml
    frames = iter(ElementTree.fromstring(pdml))
    return [_frame(next(frames), protocol) if data else None for data in packets]


def _frame(frame, protocol):
    shown = frame.findall("proto[@name='tbus']")
    assert shown
    if {"tbus.malformed", "tbus.incomplete"} & {node.get("name") for node in frame.iter()}:
        return None
    return _plain(shown[0], protocol) if len(shown) == 1 else None


def _plain(packet, protocol):
    nodes = {node.get("name").removeprefix("tbus."): node for node in packet}
    nodes |= {node.get("name").removeprefix("tbus."): node for node in nodes.get("properties", ())}
    tag = int(nodes["type"].get("show"))
    [message] = [each for each in protocol.schema.messages if each.tag == tag]
    plain = {"type": message.name}
    for member in members(message.struct):
        if member.name in nodes:
            plain[member.name] = _value(nodes[member.name], member.type, protocol)
        elif isinstance(member.type, Bytes):
            plain[member.name] = ""
    return plain


def _value(node, type_, protocol):
    if isinstance(type_, Bool):
        return node.get("show") in ("1", "True")
    if isinstance(type_, Int):
        return int(node.get("show"))
    if isinstance(type_, List):
        return [_plain(inner, protocol) for inner in node]
    if isinstance(type_, Bytes):
        return node.get("value")
    text = bytes.fromhex(node.get("value", "")).decode()
    shown = text.replace("\0", "\N{SYMBOL FOR NULL}")
    assert node.get("show") == shown or not shown.isprintable()  # XML respells the others
    return text
