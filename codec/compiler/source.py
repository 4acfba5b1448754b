"""Lines of Python source, and the spelling of names and values in them."""

import builtins
import keyword
from collections.abc import Iterator
from contextlib import contextmanager

from tbus.spec.schema.names import escaped

from .. import runtime

RUNTIME_NAMES = sorted(
    name
    for name, value in vars(runtime).items()
    if name in ("BYTE", "UNFIT") or getattr(value, "__module__", "") == runtime.__name__
)
# What a rendered module needs for itself.
GLOBALS = frozenset(
    {*keyword.kwlist, *dir(builtins), *RUNTIME_NAMES}
    | {"Any", "Callable", "ClassVar", "Codec", "Final", "IntEnum", "Packet", "Transition"}
    | {"TypeAlias", "cast", "dataclass", "plain", "pack", "unpack_from"}
)
_TYPES = ("bool", "bytes", "float", "int", "list", "str")  # an attribute would hide them
_ATTRIBUTES = frozenset({*keyword.kwlist, *_TYPES, "NAME", "TYPE", "EXCLUDED", "mro"})


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def __call__(self, *lines: str) -> None:
        indent = "    " * self._depth
        self._lines += (line and indent + line for text in lines for line in text.split("\n"))

    def append_to(self, buffer: str, value: str) -> None:
        """`value` is an expression that gives bytes."""
        is_new = self._lines[-1] == "    " * self._depth + f'{buffer} = b""'
        if is_new:
            self._lines.pop()
        self(f"{buffer} {'=' if is_new else '+='} {value}")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self(head + ":")
        self._depth += 1
        before = len(self._lines)
        yield
        if len(self._lines) == before:
            self("pass")
        self._depth -= 1

    def raise_if(self, condition: str, error: str) -> None:
        self(f"if {condition}:", f"    raise {error}")

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"


def class_name(name: str) -> str:
    return escaped(name, GLOBALS)


def attribute(name: str) -> str:
    return escaped(name, _ATTRIBUTES)


def literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    text = ascii(value)
    is_plain = isinstance(value, str | bytes) and text.count("'") == 2 and '"' not in text
    return text.replace("'", '"') if is_plain else text


def one_line(text: str) -> str:
    """For a comment."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def docstring(text: str) -> str:
    return '"""' + one_line(text).replace("\\", "\\\\").replace('"', '\\"') + '"""'
