"""Valid packets in which one field is at an edge: extreme, empty, as long as can be, or absent."""

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial

from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fixed_size, float_format
from tbus.spec.schema.expressions import Binary, Expr, Literal, Unary

from .examples import made_up_examples
from .made_up import MOST_BYTES, PLAIN_ATTEMPTS, MadeUp, Wish, made_up, most_items
from .spots import Place, Spot, spots

_LARGE = 4096  # in bytes. Of the fields of one type, only the first gets a packet so large.
_LONG = 256  # a size that one byte cannot hold, for what has no longest form within reach
_MOST_LIMITS = 6
# The smallest number above zero has the bits 1, and the largest has those just below infinity's.
_INFINITY = {16: 0x7C00, 32: 0x7F80 << 16, 64: 0x7FF0 << 48}
_Make = Callable[..., MadeUp | None]


def boundaries(protocol: Protocol) -> Iterator[tuple[str, bytes]]:
    """With their names. A struct that stands in several places is varied in the first."""
    done: set[Place] = set()
    large: set[tuple[model.Type, str]] = set()
    for message in protocol.schema.messages:
        make = partial(made_up, protocol, message)
        possible = {place for each in made_up_examples(protocol, message) for place in each.places}
        for spot in spots(message):
            is_wanted = spot.place and spot.place in possible and spot.origin not in done
            if not is_wanted or not (usual := make(Wish(spot))):
                continue
            done.add(spot.origin)
            for edge, packet in _edges(spot, make, usual.attempt, (spot.type, "longest") in large):
                if packet and (len(packet.content) < _LARGE or (spot.type, edge) not in large):
                    if len(packet.content) >= _LARGE:
                        large.add((spot.type, edge))
                    words = message.name.lower(), "boundary", spot.name, edge
                    yield "-".join(filter(None, words)), packet.content


def _edges(
    spot: Spot, make: _Make, attempt: int, has_large: bool
) -> Iterator[tuple[str, MadeUp | None]]:
    """`attempt` is known to reach the spot. `has_large`: its type has a large longest form."""
    attempts, type_, field = sorted({attempt, *PLAIN_ATTEMPTS}), content(spot.type), spot.field
    if spot.is_optional:
        yield "absent", make(Wish(spot, is_absent=True), attempts)
    if field and (field.hidden or field.const is not None):
        return
    for edge, value in _values(type_, field.check if field else None).items():
        yield edge, make(Wish(spot, value), attempts)
    if not isinstance(type_, model.Bytes | model.Text | model.List):
        return
    if fixed_size(spot.type) is not None and not getattr(type_, "strip", False):
        return
    yield "empty", make(Wish(spot, size=0), attempts)
    most = most_items(type_) if isinstance(type_, model.List) else MOST_BYTES
    match type_:
        case model.List(_, model.Prefixed(model.VarInt())):
            yield from ((f"{n}-long", make(Wish(spot, size=n), attempts)) for n in (127, 128))
    if has_large and make(Wish(spot, size=min(_LARGE, most)), [attempt]):
        return
    if make(Wish(spot, size=most), [attempt]):
        yield f"{_LONG}-long", make(Wish(spot, size=_LONG), [attempt])
    else:
        yield "longest", _longest(lambda size: make(Wish(spot, size=size), [attempt]), most)


def _longest(of_size: Callable[[int], MadeUp | None], too_long: int) -> MadeUp | None:
    """It fills its own prefix, or that of something around it."""
    if found := of_size(too_long - 1):
        return found
    fitting = 0
    while too_long - fitting > 1:
        if packet := of_size(middle := (fitting + too_long) // 2):
            found, fitting = packet, middle
        else:
            too_long = middle
    return found


def _values(type_: model.Type, check: Expr | None) -> dict[str, object]:
    match type_:
        case model.Bool():
            return {"false": False, "true": True}
        case model.Int() | model.VarInt():
            near = [0, -1] if type_.signed else []
            if isinstance(type_, model.VarInt):  # where it takes a second byte
                near += [63, 64, -64, -65] if type_.signed else [127, 128]
            limits = sorted({*_numbers_in(check)})
            if len(limits) > _MOST_LIMITS:
                limits = [limits[0], limits[-1]]
            near += [limit + step for limit in limits for step in (-1, 0, 1)]
            inside = (each for each in near if type_.lowest < each < type_.highest)
            named = {str(each).replace("-", "minus-"): each for each in inside}
            return {"lowest": type_.lowest, "highest": type_.highest, **named}
        case model.Float(bits):
            big_endian = float_format(model.Float(bits))
            [tiny], [huge] = (
                struct.unpack(big_endian, each.to_bytes(bits // 8))
                for each in (1, _INFINITY[bits] - 1)
            )
            finite = {"lowest": -huge, "highest": huge, "tiny": tiny, "minus-0": -0.0}
            return {**finite, "infinity": math.inf, "nan": math.nan}
    return {}


def _numbers_in(expr: Expr | None) -> Iterator[int]:
    match expr:
        case Literal(int(value)) if expr.type == "int":
            yield value
        case Unary(_, operand):
            yield from _numbers_in(operand)
        case Binary(_, left, right):
            yield from (*_numbers_in(left), *_numbers_in(right))
