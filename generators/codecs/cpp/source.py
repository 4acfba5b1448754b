"""Lines of C++ source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_STRING = re.compile(r'"(?:\\.|[^"\\])*"')


def reads(code: str, name: str) -> bool:
    """Whether the code does more with a variable than assign to it."""
    return bool(re.search(rf"(?<![.:\w]){name}\b(?! = )", _STRING.sub("", code)))


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._declared: dict[str, int] = {}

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
        self._declared[name] = len(self._lines)
        self(f"{type_} {name} = {value};")
        return name

    def text(self) -> str:
        lines = self._lines.copy()
        for name, at in self._declared.items():
            is_assigned_through = "& " in lines[at] and f"{name} = " in "".join(lines[at + 1 :])
            if not is_assigned_through and not reads("\n".join(lines[at + 1 :]), name):
                lines[at] = re.sub(r"(?=\S)", "[[maybe_unused]] ", lines[at], count=1)
        return "\n".join(lines)
