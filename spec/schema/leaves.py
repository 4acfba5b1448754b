"""The constructs that hold no others: numbers, flags and strings."""

import codecs
import sys
from dataclasses import replace
from typing import Any, cast, get_args

import construct

from .model import Bool, Bytes, Encoding, Float, Given, Int, Sized, Text, Type, VarInt
from .site import Site

_ENCODINGS = {codecs.lookup(name).name: name for name in get_args(Encoding)}
_SINGLETONS: tuple[tuple[Any, Type], ...] = (
    (construct.Flag, Bool(8)),
    (construct.VarInt, VarInt()),
    (construct.ZigZag, VarInt(signed=True)),
    (construct.GreedyBytes, Bytes()),
)


def leaf(node: Any, site: Site) -> Type | None:
    """The type of such a construct, or None for any other."""
    if site.in_bits:
        if isinstance(node, construct.BitsInteger) and node.swapped is False:
            return _int(node.length, 1, node.signed, False, site)
        return Bool(1) if node is construct.Flag else None
    if isinstance(node, construct.FormatField):
        order, letter = node.fmtstr
        little = order == "<" or (order == "=" and sys.byteorder == "little")
        if letter == "?":
            return Bool(8)
        if letter in "efd":
            return Float(8 * node.length, little)
        if letter in "bhilqBHILQ":
            return _int(node.length, 8, letter.islower(), little, site)
    if isinstance(node, construct.BytesInteger):
        if not isinstance(node.length, int) or node.length > 8:  # no language has such a number
            return Sized(Given(site.this.number(node.length)), Bytes())
        if not isinstance(node.swapped, bool):
            raise site.error("the byte order must be fixed; choose between two with IfThenElse")
        return _int(node.length, 8, node.signed, node.swapped, site)
    if isinstance(node, construct.Bytes):
        return Sized(Given(site.this.number(node.length)), Bytes())
    return next((type_ for known, type_ in _SINGLETONS if node is known), None)


def _int(length: Any, unit: int, signed: bool, little: bool, site: Site) -> Int:
    if not isinstance(length, int) or not 0 < length * unit <= 64:
        raise site.error("a number must have a fixed width of up to 64 bits; use Bytes for more")
    return Int(length * unit, bool(signed), little and length > 1)


def as_text(raw: Type, encoding: str, strip: bool, site: Site) -> Type:
    """The type of some bytes, with text in place of them."""
    try:
        name = _ENCODINGS[codecs.lookup(encoding).name]
    except LookupError:
        why = f"the encoding {encoding} is not supported"
        raise site.error(f"{why}; use a UTF, ASCII or Latin-1, or read it as bytes") from None
    if isinstance(raw, Sized):
        return replace(raw, content=as_text(raw.content, encoding, strip, site))
    if not isinstance(raw, Bytes):
        raise site.error("only bytes can be read as text")
    return Text(cast(Encoding, name), strip)
