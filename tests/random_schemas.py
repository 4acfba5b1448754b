"""Random schemas in stock Construct, each with packets that Construct has built.

Every maker returns a construct, and a function that makes a value for it from the values so far.
"""

import random
from functools import cache

import construct as c
from construct import len_, obj_, this

from tests.schemas import with_samples

_TEXTS = {
    "ascii": "a z",
    "latin1": "aé",
    "utf8": "aé€🚌",
    "utf_16_be": "aĀ🚌",
    "utf16": "a€",
    "utf_32_le": "a🚌",
}
_NAMES = ["id", "size", "class", "end", "name", "data", "int", "Value", "x", "default", "at", "nil"]


@cache
def random_protocol(seed):
    maker = _Maker(random.Random(seed))
    packet, value = maker.struct(3, bounded=False, outer=[])
    if maker.random.random() < 0.3:
        packet, value = maker.prefixed(3, [])
    return with_samples(f"random{seed}", packet, *(value({}) for _ in range(4)))


class _Maker:
    def __init__(self, source):
        self.random = source
        self.pick = source.choice

    def any(self, depth, known):
        """`known` has a pair for each small earlier number: its expression, and its value."""
        makers = [self.number, self.number, self.float, self.string, self.bits, self.enum]
        if depth > 0:
            makers += [self.record, self.prefixed, self.array, self.until, self.padded]
            makers += [self.switch, self.switch] if known else []
        return self.pick(makers)(depth - 1, known)

    def number(self, *_):
        if self.random.random() < 0.15:
            node, low, high = self.pick([(c.VarInt, 0, 2**64 - 1), (c.ZigZag, -(2**63), 2**63 - 1)])
        else:
            size, signed = self.pick([1, 1, 2, 2, 3, 4, 5, 8]), self.pick([False, True])
            node = c.BytesInteger(size, signed, swapped=self.pick([False, True]))
            low = -(256**size // 2) * signed
            high = low + 256**size - 1
        return node, lambda _: self.pick([low, high, 1, self.random.randint(low, high)])

    def float(self, *_):
        node = self.pick([c.Float16l, c.Float32b, c.Float32l, c.Float64b])
        return node, lambda _: self.pick([0.0, -1.5, 1024.25])

    def length(self):
        return self.pick([c.Int16ub, c.Int16ul, c.Int24ub, c.Int32sl, c.VarInt])

    def text(self, encoding):
        return lambda _: "".join(self.random.choices(_TEXTS[encoding], k=self.pick(range(4))))

    def string(self, *_):
        encoding = self.pick(list(_TEXTS))
        nodes = [c.PascalString(self.length(), encoding)]
        if encoding != "latin1":
            nodes += [c.CString(encoding), c.PaddedString(16, encoding)]
        return self.pick(nodes), self.text(encoding)

    def enum(self, *_):
        if self.pick([False, True]):
            node = c.FlagsEnum(self.pick([c.Int8ub, c.Int16ul]), a=1, b=8, c=128)
            return node, lambda _: {name: self.pick([False, True]) for name in "abc"}
        return c.Enum(c.Int8ub, one=1, two=2), lambda _: self.pick(["one", "two", 7])

    def bits(self, *_):
        widths, left = [], self.pick([8, 16, 24, 72])
        while left:
            widths.append(min(self.pick([1, 1, 2, 3, 5, 8]), left % 24 or 24))
            left -= widths[-1]
        parts = {
            f"b{index}": c.Flag if width == 1 else c.BitsInteger(width, self.pick([False, True]))
            for index, width in enumerate(widths)
        }
        return c.BitStruct(**parts), lambda _: {name: self.pick([0, 1]) for name in parts}

    def record(self, depth, known):
        return self.struct(depth, bounded=False, outer=known)

    def prefixed(self, depth, known):
        node, value = self.struct(depth, bounded=True, outer=known)
        length = self.length()
        return c.Prefixed(length, node, length is not c.VarInt and self.pick([False, True])), value

    def padded(self, depth, known):
        node, value = self.pick([self.number, self.string])()
        return self.pick([c.Aligned(4, node), c.Padded(24, node), c.FixedSized(24, node)]), value

    def array(self, depth, known):
        if self.pick([False, True]):
            node, value = self.any(depth, known)
            return c.Array(2, node), lambda values: [value(values), value(values)]
        node, value = self.any(depth, [])
        many = lambda values: [value(values) for _ in range(self.pick(range(3)))]  # noqa: E731
        return c.PrefixedArray(self.length(), node), many

    def until(self, *_):
        return c.RepeatUntil(obj_ < 0, c.Int8sb), lambda _: [*range(self.pick(range(3))), -1]

    def expression(self, known):
        (one, first), (other, second) = self.pick(known), self.pick(known)
        make = self.pick(
            [
                lambda a, b: a,
                lambda a, b: a * 2 + b,
                lambda a, b: (a - b) % 3,
                lambda a, b: (a + 7) // 4 | b >> 1,
                lambda a, b: (a > 1) + (b != 2),
            ]
        )
        return make(one, other), lambda values: make(first(values), second(values))

    def switch(self, depth, known):
        on, key = self.expression(known)
        cases = {each: self.any(depth, known) for each in self.random.sample(range(4), 2)}
        default = self.any(depth, known)
        node = c.Switch(on, {each: case[0] for each, case in cases.items()}, default=default[0])
        return node, lambda values: cases.get(key(values), default)[1](values)

    def struct(self, depth, bounded, outer):
        known = [(_from_inside(path), _from_inside_value(get)) for path, get in outer]
        fields, values = [], {}
        for name in self.random.sample(_NAMES, self.random.randint(1, 4)):
            node, values[name] = self.field(name, depth, known, is_first=not fields)
            fields.append(name / node)
        if self.random.random() < 0.2:
            fields += ["n" / c.Rebuild(c.Int8ub, len_(this.raw) + 1), "raw" / c.Bytes(this.n - 1)]
            values["raw"] = self.bytes
        if self.random.random() < 0.2:
            fields += [c.Const(b"\xab"), c.Padding(1)]
        if bounded:
            node, values["rest"] = self.rest()
            fields.append("rest" / node)

        def value(around):
            made = {"_": around}
            for name, make in values.items():
                made[name] = make(made)
            return {name: each for name, each in made.items() if name != "_"}

        return c.Struct(*fields), value

    def bytes(self, _):
        return self.random.randbytes(self.pick(range(4)))

    def field(self, name, depth, known, is_first):
        if self.random.random() < 0.35:
            known.append((this[name], lambda values: values[name]))
            return c.Int8ub, lambda _: self.pick(range(4))
        node, value = self.any(depth, known)
        if is_first or not known or self.random.random() < 0.6:
            return node, value
        expression, amount = self.expression(known)
        if self.pick([False, True]):
            return c.If(expression > 1, node), lambda v: value(v) if amount(v) > 1 else None
        return c.Array(expression, node), lambda v: [value(v) for _ in range(amount(v))]

    def rest(self):
        node, value = self.number()
        return self.pick(
            [
                (c.GreedyBytes, self.bytes),
                (c.GreedyString("utf8"), self.text("utf8")),
                (c.GreedyRange(node), lambda v: [value(v) for _ in range(self.pick(range(3)))]),
                (c.Optional(node), lambda v: self.pick([None, value(v)])),
                (c.Int8ub, lambda _: 1),
            ]
        )


def _from_inside(path):
    inside = this._
    for label in repr(path).removeprefix("this['").removesuffix("']").split("']['"):
        inside = inside[label]
    return inside


def _from_inside_value(get):
    return lambda values: get(values["_"])
