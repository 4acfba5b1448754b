"""Asking a compiled C++ codec what it makes of some bytes."""

import json
from functools import cache

from tbus.codec import Fault, InvalidPacket, MalformedPacket
from tbus.codec.loading import load
from tbus.codec.plain import to_plain
from tbus.generators.codecs import cpp
from tbus.generators.rendering import environment_for
from tbus.generators.vectors.examples import examples
from tests.generators.cpp.building import HERE, program, run


def valid_packets(variant):
    return [each.content for kind in variant.schema.messages for each in examples(variant, kind)]


def _variants(protocols):
    return [variant for each in protocols for variant in each.variants]


@cache
def _probe(protocols, flags, checks):
    files = {name: text for each in protocols for name, text in cpp.render(each).items()}
    files["probe.hpp"] = (HERE / "probe.hpp").read_text("utf-8")
    template = environment_for(HERE).get_template("probe.cpp.j2")
    files["probe.cpp"] = template.render(
        protocols=protocols, variants=_variants(protocols), names=cpp.names, checks=checks
    )
    return program(files, ["probe.cpp"], "-O0", *flags)


def ask(protocols, protocol, packets, *flags, checks=""):
    """An answer for each packet of `protocol`, from one program that has all the `protocols`."""
    lines = "".join(f"{_variants(protocols).index(protocol)} 0x{data.hex()}\n" for data in packets)
    output = run(_probe(protocols, flags, checks), input=lines)
    answers = [json.loads(line) for line in output.split("\n")[:-1]]
    assert len(answers) == len(packets)
    return answers


def roundtrip(protocol, packets, *flags):
    """For each input, the packet as plain data and its encoding, or None if it is malformed."""
    return [
        (each["packet"], bytes.fromhex(each["encoded"])) if "packet" in each else None
        for each in ask((protocol,), protocol, packets, *flags)
    ]


def assert_as_in_python(protocol, data, answer):
    codec, context = load(protocol).CODEC, (data.hex(), answer)
    try:
        end = codec.frame_end(data)
        assert answer["size"] == (end if 0 < end <= len(data) else 0), context
    except MalformedPacket:
        assert "size" not in answer, context
    try:
        packet = codec.decode(data)
    except MalformedPacket as error:
        assert "fault" in answer and list(Fault)[answer["fault"]] is error.kind, (error, context)
        missing = [name.rpartition(".")[2] for name in answer["missing"]]
        assert missing == [name.rpartition(".")[2] for name in error.missing], context
        return
    assert "packet" in answer, context
    assert repr(_like(answer["packet"], to_plain(packet))) == repr(to_plain(packet)), context
    try:
        encoded = codec.encode(packet)
    except InvalidPacket:
        assert "refusal" in answer, context
        return
    ours = bytes.fromhex(answer["encoded"])
    if "nan" in repr(packet):  # Python does not keep the bits of every NaN
        ours = codec.encode(codec.decode(ours))
    assert ours == encoded, context


def _like(ours, theirs):
    """The probe's value in the shape of Python's. It shows floats and lists of bytes as hex."""
    if isinstance(theirs, dict):
        present = {name: value for name, value in ours.items() if value is not None}
        assert present.keys() == theirs.keys()
        return {name: _like(present[name], value) for name, value in theirs.items()}
    if isinstance(theirs, list):
        items = bytes.fromhex(ours) if isinstance(ours, str) else ours
        return [_like(*pair) for pair in zip(items, theirs, strict=True)]
    return float.fromhex(ours) if isinstance(theirs, float) else ours
