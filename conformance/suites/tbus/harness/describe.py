"""Packets in one line for people. Every result is safe to print."""

from dataclasses import fields
from functools import cache

from tbus.codec.wire import Packet
from tbus.common.text import quote
from tbus.spec import Dialect
from tbus.spec.model import CodeTable
from tbus.spec.protocols.tbus import extensions
from tbus.spec.walker import model_for

_CODES: dict[tuple[str, str], CodeTable] = {
    (packet.name, value.name): value.codes
    for packet in model_for(Dialect(), extensions.names()).packets
    for value in packet.values
    if value.codes
}


def describe(packet: Packet) -> str:
    words = [packet.NAME]
    for field in fields(packet):
        value = getattr(packet, field.name)
        if value is True:
            words.append(field.name)
        elif isinstance(value, list):
            more = [f"... {len(value)} in all"] if len(value) > 3 else []
            words.append(f"[{'; '.join([*map(describe, value[:3]), *more])}]")
        elif isinstance(value, str | bytes):
            words.append(f"{field.name}={quote(value)}")
        elif value is not None and value is not False:
            table = _CODES.get((packet.NAME, field.name))
            name = table and table.name_of(value)
            words.append(f"{field.name}={value:d}" + (f" ({name})" if name else ""))
    return " ".join(words)


CodedFields = dict[str, list[tuple[str, frozenset[int]]]]


@cache
def coded_fields(dialect: Dialect, names: tuple[str, ...] = ()) -> CodedFields:
    """For each packet, its fields that hold a code, with the codes of their tables."""
    return {
        packet.name: [
            (field.name, frozenset(code.value for code in field.codes.codes))
            for field in packet.values
            if field.codes
        ]
        for packet in model_for(dialect, names).packets
    }


def has_unlisted_code(packet: Packet, coded: CodedFields) -> bool:
    return any(getattr(packet, field) not in codes for field, codes in coded[packet.NAME])


def difference(sent: bytes, got: bytes) -> str:
    """Where two payloads part, which their first bytes alone may not show."""
    if sent == got:
        return ""
    pairs = enumerate(zip(sent, got, strict=False))
    place = next((at for at, (one, other) in pairs if one != other), min(len(sent), len(got)))
    if place == len(got):
        return f"; its payload ends after {place:,} of {len(sent):,} bytes"
    has, wanted = (each[place : place + 8].hex(" ") or "nothing" for each in (got, sent))
    return f"; at byte {place:,} its payload has {has} in place of {wanted}"
