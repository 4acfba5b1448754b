"""The parts that hold other parts."""

from __future__ import annotations

from typing import Any

from scapy.fields import Field, RawVal

from .reader import PAST_END, Expression, Reader, State
from .schema import DissectionError
from .values import Int, Part, VarInt


class Sequence(Part):
    """Parts, one after the other. Its value is that of the last one."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.last = parts[-1] if parts else Part()
        self.is_flag, self.is_list = self.last.is_flag, self.last.is_list
        self.is_layer = self.last.is_layer

    def read(self, reader: Reader, state: State) -> Any:
        value = None
        for part in self.parts:
            value = part.read(reader, state)
        return value

    def write(self, value: Any, state: State) -> bytes:
        return b"".join([part.write(value, state) for part in self.parts])

    def scapy_fields(self) -> list[Any]:
        return [field for part in self.parts for field in part.scapy_fields()]

    def blank(self) -> Any:
        return self.last.blank()

    def random(self) -> Any:
        return self.last.random()

    def accept(self, value: Any, name: str) -> Any:
        return self.last.accept(value, name)

    def describe(self, value: Any) -> str:
        return self.last.describe(value)


class Variable(Sequence):
    """A value that later expressions use."""

    def __init__(self, key: str, part: Part) -> None:
        super().__init__(part)
        self.key = key

    def read(self, reader: Reader, state: State) -> Any:
        value = state[self.key] = self.last.read(reader, state)
        return value

    def write(self, value: Any, state: State) -> bytes:
        state[self.key] = value or 0
        return self.last.write(value, state)


class Computed(Part):
    def __init__(self, key: str, expression: Expression) -> None:
        self.key, self.expression = key, expression

    def read(self, reader: Reader, state: State) -> None:
        state[self.key] = self.expression(state)

    def write(self, value: Any, state: State) -> bytes:
        state[self.key] = self.expression(state)
        return b""


class Check(Part):
    """Only reading checks, so that a test can build a packet that breaks the rule."""

    def __init__(self, rule: Expression, why: str) -> None:
        self.rule, self.why = rule, why

    def read(self, reader: Reader, state: State) -> None:
        if not self.rule(state):
            raise DissectionError(self.why)

    def write(self, value: Any, state: State) -> bytes:
        return b""


class Bits(Sequence):
    def __init__(self, size: int, *parts: Part, little: bool = False) -> None:
        super().__init__(*parts)
        self.size = size
        self.order: Any = "little" if little else "big"

    def read(self, reader: Reader, state: State) -> None:
        state.word = int.from_bytes(reader.take(self.size), self.order)
        for part in self.parts:
            part.read(reader, state)

    def write(self, value: Any, state: State) -> bytes:
        word = 0
        for part in self.parts:
            word |= int.from_bytes(part.write(None, state), "big")
        return word.to_bytes(self.size, self.order)


class Measured(int):
    """A length that was dissected, not chosen. It is computed anew when the packet changes."""


class Given:
    """A size or a count that is fixed, or follows from earlier fields."""

    def __init__(self, amount: int | Expression) -> None:
        self.amount = amount
        self.fields: list[Any] = []

    def value(self, state: State) -> Any:
        return self.amount if isinstance(self.amount, int) else self.amount(state)

    def read(self, reader: Reader, state: State) -> Any:
        return self.value(state)

    def write(self, amount: int, state: State) -> bytes:
        return b""


class Length(Field[Any, Any]):
    def __init__(self, name: str) -> None:
        super().__init__(name, None)


class Prefixed:
    """A size or a count before what it measures. With a name, it is a field that can be set."""

    def __init__(self, number: Int | VarInt, name: str = "", surplus: int = 0) -> None:
        self.number, self.name = number, name
        self.surplus = surplus  # by how much it is more than what it measures
        self.fields = [Length(name)] if name else []

    def read(self, reader: Reader, state: State) -> int:
        amount = self.number.read(reader, state)
        if self.name:
            state.field_values[self.name] = Measured(amount)
        return amount - self.surplus

    def write(self, amount: int, state: State) -> bytes:
        chosen = state.layers[-1].getfieldval(self.name) if self.name else None
        if isinstance(chosen, RawVal):
            return bytes(chosen)
        if chosen is None or isinstance(chosen, Measured):
            chosen = amount + self.surplus
        state.field_name = self.name or f"the length of {state.field_name}"
        return self.number.write(chosen, state)


class Terminated:
    """Up to a terminator, which is looked for at multiples of its own length."""

    def __init__(self, terminator: bytes) -> None:
        self.terminator = terminator
        self.fields: list[Any] = []

    def read(self, reader: Reader, state: State) -> int:
        found = reader.data.find(self.terminator, reader.at, reader.end)
        while found >= 0 and (found - reader.at) % len(self.terminator):
            found = reader.data.find(self.terminator, found + 1, reader.end)
        if found < 0:
            raise reader.past_end(PAST_END)
        return found - reader.at

    def write(self, amount: int, state: State) -> bytes:
        return b""


class Sized(Sequence):
    """A container. Its parts must use it up, unless it has `padding`."""

    def __init__(
        self, extent: Given | Prefixed | Terminated, *parts: Part, padding: bytes = b""
    ) -> None:
        super().__init__(*parts)
        self.extent, self.padding = extent, padding
        self.trailer = extent.terminator if isinstance(extent, Terminated) else b""

    def scapy_fields(self) -> list[Any]:
        return [*self.extent.fields, *super().scapy_fields()]

    def read(self, reader: Reader, state: State) -> Any:
        outer, value = reader.enter(self.extent.read(reader, state)), None
        for part in self.parts:
            value = part.read(reader, state)
        if reader.at < reader.end and not self.padding:
            raise DissectionError("bytes left over")
        reader.at = reader.end + len(self.trailer)
        reader.end, reader.past_end = outer
        return value

    def write(self, value: Any, state: State) -> bytes:
        """Content of the wrong size is written as it is, and none at all as zeros."""
        content = super().write(value, state)
        if isinstance(self.extent, Given) and (self.padding or not content):
            return content.ljust(self.extent.value(state), self.padding or b"\0")
        return self.extent.write(len(content), state) + content + self.trailer


class Aligned(Sequence):
    def __init__(self, modulus: int, *parts: Part, padding: bytes = b"\0") -> None:
        super().__init__(*parts)
        self.modulus, self.padding = modulus, padding

    def read(self, reader: Reader, state: State) -> Any:
        start = reader.at
        value = super().read(reader, state)
        reader.take((start - reader.at) % self.modulus)
        return value

    def write(self, value: Any, state: State) -> bytes:
        content = super().write(value, state)
        return content + self.padding * (-len(content) % self.modulus)


class List(Part):
    """It ends after a `count`, or `until` holds, or with its container.

    `keys` are the variables of an item, which the next item does not inherit.
    """

    is_list = True

    def __init__(
        self,
        item: Part,
        count: Given | Prefixed | None = None,
        until: Expression | None = None,
        keys: tuple[str, ...] = (),
    ) -> None:
        self.item, self.count, self.until = item, count, until
        self.zeros = dict.fromkeys(keys, 0)

    def scapy_fields(self) -> list[Any]:
        return self.count.fields if self.count else []

    def blank(self) -> list[Any]:
        count = getattr(self.count, "amount", None)
        return [self.item.blank() for _ in range(count if isinstance(count, int) else 0)]

    def accept(self, value: Any, name: str) -> Any:
        items = value if isinstance(value, (list, tuple)) else [value]
        return [self.item.accept(each, name) for each in items]

    def describe(self, value: Any) -> str:
        if not isinstance(value, list):
            return repr(value)
        return f"[{', '.join(map(self.item.describe, value))}]"

    def read(self, reader: Reader, state: State) -> list[Any]:
        count = self.count.read(reader, state) if self.count else None
        if count is not None and count < 0:
            raise DissectionError(f"a length of {count}")
        items: list[Any] = []
        while len(items) != count and (self.count or self.until or reader.left):
            start = reader.at
            state.update(self.zeros)
            items.append(self.item.read(reader, state))
            if reader.at == start:
                raise DissectionError("an item of no bytes")
            if self.until and self.until(state):
                break
        return items

    def write(self, value: list[Any], state: State) -> bytes:
        pieces = [self.count.write(len(value), state)] if self.count else []
        for item in value:
            state.update(self.zeros)
            is_raw = isinstance(item, RawVal)
            pieces.append(bytes(item) if is_raw else self.item.write(item, state))
        return b"".join(pieces)


class Case(Sequence):
    """Without values, it is the default."""

    def __init__(self, values: tuple[Any, ...], part: Part) -> None:
        super().__init__(part)
        self.values = values


class Switch(Part):
    def __init__(self, on: Expression, *cases: Case) -> None:
        self.on, self.cases = on, cases
        self.is_list = any(case.is_list for case in cases)
        self.is_layer = not self.is_list and any(case.is_layer for case in cases)

    def case(self, state: State) -> Case:
        key = self.on(state)
        for case in self.cases:
            if key in case.values or not case.values:
                return case
        raise DissectionError(f"no case for {key!a}")

    def read(self, reader: Reader, state: State) -> Any:
        return self.case(state).read(reader, state)

    def write(self, value: Any, state: State) -> bytes:
        case = self.case(state)
        value = case.blank() if value is None else case.accept(value, state.field_name)
        return case.write(value, state)
