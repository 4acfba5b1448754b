"""Packets in one line for people. Every result is safe to print."""

from dataclasses import fields
from functools import cache

from tbus.codec.wire import Bulk, Packet
from tbus.common.text import quote
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import CodeTable, Int

CodedFields = dict[str, dict[str, CodeTable]]


@cache
def coded_fields(protocol: Protocol) -> CodedFields:
    """For each packet, its fields that hold a code, with their tables."""
    return {
        message.name: {
            each.name: each.type.codes
            for each in members(message.struct)
            if isinstance(each.type, Int) and each.type.codes
        }
        for message in protocol.schema.messages
    }


def has_unlisted_code(packet: Packet, coded: CodedFields) -> bool:
    tables = coded[packet.NAME].items()
    return any(table.name_of(getattr(packet, name)) is None for name, table in tables)


_CODES = coded_fields(tbus(None, extensions.names()))


def describe(packet: Packet) -> str:
    words = [packet.NAME]
    for field in fields(packet):
        value = getattr(packet, field.name)
        if value is True:
            words.append(field.name)
        elif isinstance(packet, Bulk) and isinstance(value, list):
            more = [f"... {len(value)} in all"] if len(value) > 3 else []
            words.append(f"[{'; '.join([*map(describe, value[:3]), *more])}]")
        elif isinstance(value, str | bytes):
            words.append(f"{field.name}={quote(value)}")
        elif value is not None and not isinstance(value, int):  # of a vendor's extension
            words.append(f"{field.name}={quote(str(value))}")
        elif value is not None and value is not False:
            table = _CODES.get(packet.NAME, {}).get(field.name)
            name = table and table.name_of(value)
            words.append(f"{field.name}={value:d}" + (f" ({name})" if name else ""))
    return " ".join(words)


def difference(sent: bytes, got: bytes) -> str:
    """Where two payloads start to differ, which their first bytes alone may not show."""
    if sent == got:
        return ""
    pairs = enumerate(zip(sent, got, strict=False))
    position = next((at for at, (one, other) in pairs if one != other), min(len(sent), len(got)))
    if position == len(got):
        return f"; its payload ends after {position:,} of {len(sent):,} bytes"
    has, wanted = (each[position : position + 8].hex(" ") or "nothing" for each in (got, sent))
    return f"; at byte {position:,} its payload has {has} in place of {wanted}"
