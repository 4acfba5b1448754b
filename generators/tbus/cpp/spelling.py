"""How the model's names, types and values are written in C++."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from tbus.spec.model import Condition, Field, Kind, Model, pascal_case, snake_case

# Words with an underscore are missing from these lists, because camel case removes it.
_KEYWORDS = """
    alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const
    consteval constexpr constinit continue decltype default delete do double else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    nullptr operator or private protected public register requires return short signed sizeof
    static struct switch template this throw true try typedef typeid typename typeof union unsigned
    using virtual void volatile while xor
"""
_MACROS = "I complex errno i386 imaginary linux mips noreturn sparc stderr stdin stdout sun unix"
_CODEC_NAMES = "Bytes Error InvalidArgument MalformedPacket Packet Reader Writer"
_TAKEN = frozenset(f"{_KEYWORDS} {_MACROS} {_CODEC_NAMES}".split())
# What X11, curses, complex.h and Apple's headers define, and we or the standard library use.
_FOREIGN_MACROS = """
    I Time Window check clear complex erase index max min move refresh require timeout
"""


def macro_names(*models: Model) -> list[str]:
    """The names that a program may have defined as macros before it includes a header."""
    names = set(_FOREIGN_MACROS.split())
    for model in models:
        codes = [code for table in model.code_tables for code in table.codes]
        names.update(_pascal(code.name) for code in codes)
        names.update(_pascal(packet.name) for packet in model.packets)
    return sorted(name for name in names if name.isidentifier())


def filters(model: Model) -> dict[str, Callable[..., Any]]:
    fields = [flag.name for packet in model.packets for flag in packet.flags]
    fields += [value.name for packet in model.packets for value in packet.values]
    members = _identifiers(fields, _camel)
    types = _identifiers(
        [each.name for each in model.packets] + [each.name for each in model.code_tables], _pascal
    )
    codes = _identifiers(
        [code.name for table in model.code_tables for code in table.codes],
        _pascal,
        taken=frozenset({"I", *types.values()}),
    )

    def test(condition: Condition) -> str:
        alternatives = [
            " && ".join(f"{'' if on else '!'}packet.{members[flag.name]}" for flag, on in tests)
            or "true"
            for tests in condition.alternatives
        ]
        if len(alternatives) > 1:
            alternatives = [f"({each})" if "&&" in each else each for each in alternatives]
        return " || ".join(alternatives) or "false"

    return {
        "member": lambda field: members[field.name],
        "type_name": lambda each: types[each.name],
        "code_name": lambda code: codes[code.name],
        "test": test,
        "value_type": _value_type,
        "comment": _comment,
        "constant": _constant,
    }


def _pascal(name: str) -> str:
    return pascal_case(snake_case(re.sub(r"[^A-Za-z0-9]", "_", name)))


def _camel(name: str) -> str:
    return _pascal(name)[:1].lower() + _pascal(name)[1:]


def _identifiers(
    names: Iterable[str], spell: Callable[[str], str], taken: frozenset[str] = _TAKEN
) -> dict[str, str]:
    """A different, usable identifier for each name."""
    chosen: dict[str, str] = {}
    for name in dict.fromkeys(names):
        wanted = spell(name)
        if not wanted[:1].isalpha():
            wanted = spell(f"value_{name}")
        candidates = (wanted, f"{wanted}_", *(f"{wanted}_{n + 2}" for n in range(len(chosen))))
        chosen[name] = next(c for c in candidates if c not in taken and c not in chosen.values())
    return chosen


def _value_type(field: Field) -> str:
    if field.kind is Kind.UINT:
        return f"std::uint{max(8, 1 << (8 * field.size - 1).bit_length())}_t"
    return {Kind.STRING: "std::string", Kind.BYTES: "Bytes"}.get(field.kind, "std::vector<Packet>")


def _comment(text: str) -> str:
    """One line, with no backslash at its end to swallow the next."""
    return " ".join(text.split()).rstrip("\\ ")


def _constant(name: str, value: str | float) -> str:
    identifier = f"k{pascal_case(name)}"
    if isinstance(value, str):
        escaped = "".join(
            chr(byte) if 0x20 <= byte < 0x7F and chr(byte) not in '"\\?' else f"\\{byte:03o}"
            for byte in value.encode()
        )
        return f'std::string_view {identifier} = "{escaped}"'
    if name.endswith("_SECONDS"):
        return (
            f"std::chrono::milliseconds {identifier.removesuffix('Seconds')}Time"
            f"{{{round(value * 1000)}}}"
        )
    return f"{'double' if isinstance(value, float) else 'std::uint32_t'} {identifier} = {value}"
