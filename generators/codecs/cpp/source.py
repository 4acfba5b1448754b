"""Lines of C++ source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_VARIABLE = re.compile(r"(?<![.:\w])(\w+)( = )?")


def reads(code: str, name: str) -> bool:
    """Whether the code does more with a variable than assign to it."""
    return (name, "") in _uses(code)


def _uses(code: str) -> set[tuple[str, str]]:
    """Each name, with " = " where it is assigned to or declared."""
    return set(_VARIABLE.findall(_STRING.sub("", code)))


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._declared: dict[int, str] = {}  # by line

    def __call__(self, *lines: str) -> None:
        self._lines += ("    " * self._depth + line for line in lines)

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head.startswith("else"):
            self._lines.pop()
            head = f"}} {head}"
        self(f"{head} {{".lstrip())
        with self.indented():
            yield
        self("}")

    def when(self, condition: str, statement: str) -> None:
        line = f"if ({condition}) {statement}"
        if 4 * self._depth + len(line) <= 96:
            self(line)
        else:
            self(f"if ({condition}) {{", f"    {statement}", "}")

    def declare(self, type_: str, name: str, value: str) -> str:
        """A variable that the rest of the function may or may not come to read."""
        self._declared[len(self._lines)] = name
        self(f"{type_} {name} = {value};")
        return name

    def text(self) -> str:
        lines = self._lines.copy()
        later: set[tuple[str, str]] = set()
        for at, line in reversed(list(enumerate(lines))):
            if name := self._declared.get(at):
                is_assigned_through = f"& {name} = " in line and (name, " = ") in later
                if not is_assigned_through and (name, "") not in later:
                    lines[at] = re.sub(r"(?=\S)", "[[maybe_unused]] ", line, count=1)
            later |= _uses(line)
        return "\n".join(lines)
