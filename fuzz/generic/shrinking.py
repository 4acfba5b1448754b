"""Making a failing script simpler: fewer packets, sent plainly, with smaller values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

from tbus.codec.loading import load
from tbus.codec.runtime import InvalidPacket, MalformedPacket

from ..engine.shrinking import Shrinker
from .script import Ending, Script, Step
from .traits import LARGEST_ORDINARY

_FEW = 4  # earlier connections, or items of a list, that are worth shrinking one by one


class PacketShrinker(Shrinker[Script]):
    async def run(self) -> None:
        # A server may die a moment after the script that did the harm, and the next gets the blame.
        for earlier in reversed(self.best.before[-_FEW:]):
            if await self.try_script(earlier):
                break
        await super().run()

    async def shrink_steps(self) -> None:
        for name in dict.fromkeys(step.connection for step in reversed(self.best.steps)):
            await self.try_steps(tuple(it for it in self.best.steps if it.connection != name))
        plain = (replace(each, piece_size=0, is_pipelined=False) for each in self.best.steps)
        await self.try_script(replace(self.best, steps=tuple(plain), ending=Ending.HALF_CLOSE))
        await super().shrink_steps()
        await self.try_script(replace(self.best, ending=Ending.HALF_CLOSE))
        while await self._simplify():
            pass

    async def _simplify(self) -> bool:
        for candidate in _simpler_scripts(self.best):
            if await self.try_script(candidate):
                return True
        return False


def _simpler_scripts(script: Script) -> Iterator[Script]:
    for at, earlier in enumerate(script.before if len(script.before) <= _FEW else ()):
        shorter = (replace(earlier, steps=steps) for steps in _fewer(earlier.steps))
        for each in (*shorter, replace(earlier, ending=Ending.HALF_CLOSE)):
            yield replace(script, before=_with(script.before, at, each))
        for each in _simpler_scripts(earlier):
            yield replace(script, before=_with(script.before, at, each))
    for at, step in enumerate(script.steps):
        for simpler in _simpler_steps(step):
            yield replace(script, steps=_with(script.steps, at, simpler))


def _with(items: Any, at: int, *new: Any) -> Any:
    """The tuple or list, with the new items in place of one."""
    return items[:at] + type(items)(new) + items[at + 1 :]


def _simpler_steps(step: Step) -> Iterator[Step]:
    assert step.variant
    yield replace(step, piece_size=0)
    yield replace(step, is_pipelined=False)
    if step.damage:
        yield replace(step, data=step.original, damage="", original=b"")
    elif step.data not in step.variant.handshake:
        codec = load(step.variant).CODEC
        with suppress(MalformedPacket):
            for packet in _simpler(codec.decode(step.data)):
                with suppress(InvalidPacket):  # such as a count that no longer fits its list
                    yield replace(step, data=codec.encode(packet))


def _simpler(value: Any) -> Iterator[Any]:
    """Towards ordinary values. Since 0 and emptiness are unusual, it stops short of them."""
    if is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            for each in _simpler(getattr(value, field.name)):
                yield replace(value, **{field.name: each})
    elif isinstance(value, list):
        yield from _fewer(value)
        for at, item in enumerate(value if len(value) <= _FEW else ()):
            yield from (_with(value, at, each) for each in _simpler(item))
    elif isinstance(value, str | bytes):
        if not 0 < len(value) <= LARGEST_ORDINARY:
            yield "a" if isinstance(value, str) else b"a"
            yield from _shorter(value)
    elif type(value) in (int, float) and not 0 < value <= LARGEST_ORDINARY:
        yield 1


def _shorter(value: Any) -> Iterator[Any]:
    size = len(value)
    for kept in dict.fromkeys((1, size // 2, size - size // 8, size - 1)):
        if 0 < kept < size:
            yield value[:kept]
    if size > 1:
        yield value[size // 2 :]


def _fewer(items: Any) -> Iterator[Any]:
    yield from _shorter(items)
    if 1 < len(items) <= _FEW:
        yield from (_with(items, at) for at in range(len(items)))
