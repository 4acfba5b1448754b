"""The Construct schema, speaking the plain data of the vectors. It uses nothing of the codec."""

from io import BytesIO

from construct import ConstructError

from tbus.spec.model import Kind, Property
from tbus.spec.protocols.tbus import packets as schema
from tbus.spec.walker import model_for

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
    return STRUCTS[plain["type"]].build(_nest(plain, model_for(dialect)), dialect=dialect)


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
    layout = model.packet(plain["type"])
    body = {"properties": {}}
    for field in layout.values:
        value = plain.get(field.name)
        if field.kind is Kind.PACKETS:
            value = [_nest(each, model) for each in value]
        elif field.kind is Kind.BYTES:
            value = bytes.fromhex(value)
        (body["properties"] if isinstance(field, Property) else body)[field.name] = value
    header = {flag.name: plain[flag.name] for flag in layout.flags}
    return {"type": layout.name, "header": header, "body": body}
