"""Divides what a BitStruct holds into runs of bit fields, and parts that are whole bytes."""

from collections.abc import Iterable, Iterator
from typing import Any

import construct
from construct.lib import bits2bytes

from .site import Site
from .unwrapping import bare, transformed

MAX_RUN_BITS = 64
_MAX_REPEATS = 1024
_WRAPPERS = (construct.Enum, construct.Const, construct.Default, construct.Rebuild)
_WRAPPERS += (construct.Validator, construct.Mapping)  # type: ignore[assignment]


def runs(parts: Iterable[Any], site: Site) -> list[Any]:
    """Each is a list of bit fields that fill 1 to 8 bytes, or a construct that works on bytes."""
    found: list[Any] = []
    group: list[Any] = []  # since the last byte boundary
    waiting: list[Any] = []  # checks and computed values, which take no bits
    for part in _flat(parts, "", site):
        if (width := _width(part)) is not None and width <= MAX_RUN_BITS:
            group.append(part)
        elif group and isinstance(bare(part), construct.Check | construct.Computed):
            waiting.append(part)
        elif not group and (whole := _as_bytes(part)) is not None:
            found.append(construct.Renamed(whole, part.name, part.docs))
        else:
            why = "has no fixed width of up to 64 bits, and is not whole bytes on a byte boundary"
            remedy = "use BitsInteger, Flag or Padding, and choose between whole BitStructs"
            raise site.error(f"{part.name or type(bare(part)).__name__} {why}; {remedy}")
        if _bits(group) > MAX_RUN_BITS:
            raise site.error(f"its fields must meet a byte boundary every {MAX_RUN_BITS} bits")
        if group and _bits(group) % 8 == 0:
            joins = found and isinstance(found[-1], list)
            if joins and _bits(found[-1]) + _bits(group) <= MAX_RUN_BITS:
                group = found.pop() + group
            found += [group, *waiting]
            group, waiting = [], []
    if group:
        raise site.error(
            f"it ends with {_bits(group) % 8} bits that do not fill a byte; add Padding"
        )
    return found


def _bits(group: list[Any]) -> int:
    return sum(_width(part) or 0 for part in group)


def _flat(parts: Iterable[Any], prefix: str, site: Site) -> Iterator[Any]:
    """Records and fixed arrays give way to their fields, with names such as `outer.inner`."""
    for part in parts:
        node, name = bare(part), prefix + (part.name or "")
        if isinstance(node, construct.Struct | construct.Sequence):
            yield from _flat(node.subcons, name and name + ".", site)
        elif isinstance(node, construct.FlagsEnum) and (width := _width(node.subcon)):
            yield from _flat(flag_parts(node, width, site), name and name + ".", site)
        elif _is_short_array(node):
            items = (str(index) / node.subcon for index in range(node.count))
            yield from _flat(items, (name or "item") + ".", site)
        else:
            if type(node) is construct.Const and isinstance(node.subcon, construct.Bytes):
                bits = construct.BitsInteger(len(node.value))  # each of its bytes is one bit
                node = construct.Const(bits.parse(node.value), bits)
            yield construct.Renamed(node, name if part.name else None, part.docs)


def _is_short_array(node: Any) -> bool:
    count = node.count if isinstance(node, construct.Array) else None
    return isinstance(count, int) and 0 <= count <= _MAX_REPEATS


def flag_parts(flags: Any, width: int, site: Site) -> list[Any]:
    """The bits of a FlagsEnum, from the highest. A name for several bits, or none, adds nothing."""
    single = {mask: label for mask, label in flags.reverseflags.items() if mask.bit_count() == 1}
    named = sum(single)
    if named >> width or any(mask & ~named for mask in flags.reverseflags):
        raise site.error("each bit that a FlagsEnum uses needs a name of its own; use a BitStruct")
    labels = [single.get(1 << bit) for bit in reversed(range(width))]
    return [label / construct.Flag if label else construct.Padding(1) for label in labels]


def _width(part: Any) -> int | None:
    node = bare(part)
    while isinstance(node, _WRAPPERS):
        node = bare(node.subcon)
    if node is construct.Flag:
        return 1
    is_padding = isinstance(node, construct.Padded) and node.subcon is construct.Pass
    is_number = isinstance(node, construct.BitsInteger) and node.swapped is False
    return node.length if (is_padding or is_number) and isinstance(node.length, int) else None


def _as_bytes(part: Any) -> Any:
    node = bare(part)
    if (inner := transformed(node, bits2bytes)) is not None:
        return inner
    match node:
        case construct.BitsInteger(length=int(bits)) if bits % 8 == 0:
            return construct.BytesInteger(bits // 8, node.signed, node.swapped)
        case construct.Padded(length=int(bits), subcon=construct.Pass) if bits % 8 == 0:
            return construct.Padding(bits // 8)
        case construct.IfThenElse():
            then, otherwise = _as_bytes(node.thensubcon), _as_bytes(node.elsesubcon)
            if then is not None and otherwise is not None:
                return construct.IfThenElse(node.condfunc, then, otherwise)
        case construct.Switch():
            cases = {key: _as_bytes(each) for key, each in node.cases.items()}
            default = _as_bytes(node.default)
            if all(each is not None for each in (default, *cases.values())):
                return construct.Switch(node.keyfunc, cases, default)
        case construct.Struct():
            return construct.Bitwise(node)
        case construct.Array(discard=False) if (item := _as_bytes(node.subcon)) is not None:
            return construct.Array(node.count, item)
        case construct.Check() | construct.Computed() | construct.Pass | construct.Error:
            return node
    return None
