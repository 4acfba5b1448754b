"""Every line of vectors.jsonl, through the codec and through the schema."""

import pytest
from construct import ConstructError

from tbus.codec import MalformedPacket, codec_for
from tbus.codec.tbus.plain import from_plain, to_plain
from tests.codec import oracle
from tests.dialects import DEFAULT
from tests.shared_files import read_vectors

# The vectors' causes that the codec words differently.
WORDING = {
    "Request and Response both set": "flags that conflict: Request and Response",
    "BULK holds a BULK": "a BULK is not allowed here",
    "BULK holds a CONNECT": "a CONNECT is not allowed here",
    "BULK holds a cut-off packet": "field runs past its container",
}


def test_codec_decodes_and_encodes_each_valid_vector():
    for vector in read_vectors("packet"):
        packet = codec_for().decode(bytes.fromhex(vector["hex"]))
        assert to_plain(packet) == vector["packet"], vector["name"]
        assert from_plain(vector["packet"]) == packet, vector["name"]
        assert codec_for().encode(packet).hex() == vector["hex"], vector["name"]


def test_codec_rejects_each_malformed_vector_for_its_cause():
    for vector in read_vectors("malformed"):
        with pytest.raises(MalformedPacket) as rejection:
            codec_for().decode(bytes.fromhex(vector["hex"]))
        cause = WORDING.get(vector["malformed"], vector["malformed"])
        assert rejection.value.why.startswith(cause), vector["name"]


def test_schema_parses_and_builds_each_valid_vector():
    for vector in read_vectors("packet"):
        data, struct = bytes.fromhex(vector["hex"]), oracle.STRUCTS[vector["packet"]["type"]]
        assert oracle.parse(data, DEFAULT) == (vector["packet"], len(data)), vector["name"]
        assert oracle.build(vector["packet"], DEFAULT) == data, vector["name"]
        assert struct.build(struct.parse(data)) == data, vector["name"]


def test_no_struct_of_the_schema_parses_a_malformed_vector():
    for vector in read_vectors("malformed"):
        for struct in oracle.STRUCTS.values():
            with pytest.raises(ConstructError):
                struct.parse(bytes.fromhex(vector["hex"]))
