"""The Construct schema, speaking the plain data of the vectors. It uses nothing of the codec."""

from io import BytesIO

from construct import ConstructError

from tbus.spec.protocols.tbus import packets as schema
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import Bytes, List

STRUCTS = {struct.name: struct for struct in schema.PACKETS}
_BY_TYPE = {struct.header.subcon.subcon.type.subcon.value: struct for struct in schema.PACKETS}


def parse(data, dialect):
    """The packet that `data` begins with and its size, or None if Construct rejects it."""
    struct = _BY_TYPE.get(data[0] >> 4) if data else None
    if struct is None:
        return None
    stream = BytesIO(data)
    try:
        parsed = struct.parse_stream(stream, dialect=dialect)
    except ConstructError:
        return None
    return _flatten(parsed) | {"type": struct.name}, stream.tell()


def build(plain, dialect):
    return STRUCTS[plain["type"]].build(_nest(plain, tbus(dialect).schema), dialect=dialect)


def _flatten(container):
    plain = {}
    for name, value in container.items():
        if isinstance(value, dict):
            plain |= _flatten(value)
        elif isinstance(value, list):
            plain[name] = [_flatten(each) | {"type": each.type} for each in value]
        elif value is not None and not name.startswith("_"):
            plain[name] = value.hex() if isinstance(value, bytes) else value
    return plain


def _nest(plain, model):
    nested = {"type": plain["type"], "header": {}, "body": {"properties": {}}}
    for member in members(model.message(plain["type"]).struct):
        value = plain.get(member.name)
        if isinstance(member.type, List):
            value = [_nest(each, model) for each in value]
        elif isinstance(member.type, Bytes):
            value = bytes.fromhex(value)
        record = nested[member.path[0]]
        (record["properties"] if member.entry else record)[member.name] = value
    return nested
