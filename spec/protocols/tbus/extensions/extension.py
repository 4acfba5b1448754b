"""One extension, and the parts that it may have.

A folder may hold `__init__.py`, with constants; `overlay.py`, with `OVERLAY`; `rules.toml`, which
begins with a `summary`; and `page.md`, its prose for the site. The broker and the conformance suite
ask it for their own modules. A single file is an overlay.

A built-in extension can put another protocol under TBus, by naming its folder in the constant
`CARRIER`. The function of that name in its `protocol.py` is given TBus, and returns the `Protocol`.
"""

import itertools
import re
import sys
import tomllib
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any

from tbus.common.errors import CannotDo
from tbus.common.textfile import read_lines

from .. import constants

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol
    from tbus.spec.rules import Rule

    from ..overlay import Overlay

BUILT_IN = Path(__file__).parent
_numbers = itertools.count(1)


class ExtensionError(CannotDo, ValueError):
    """An extension that cannot be found or used. The message is one sentence for the user."""


@dataclass(frozen=True)
class Extension:
    name: str
    reference: str
    path: Path  # its folder, or its only file
    module_name: str = ""  # if Python can import it by name

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == BUILT_IN

    @property
    def summary(self) -> str:
        """From its rules, or else from a docstring."""
        modules = filter(None, (self._root, self.module("overlay")))
        docs = (each.__doc__.strip().split("\n\n")[0] for each in modules if each.__doc__)
        return " ".join(str(self.document.get("summary") or next(docs, "")).split())

    @cached_property
    def document(self) -> dict[str, Any]:
        """Its `rules.toml`."""
        return self.toml("rules.toml")

    @cached_property
    def rules(self) -> "Mapping[str, Rule]":
        from tbus.spec.rules import read_rules

        numbers = {**vars(constants), **self.constants}
        return MappingProxyType(read_rules({"section": (), **self.document}, numbers, self.name))

    @cached_property
    def overlay(self) -> "Overlay | None":
        from ..overlay import Overlay

        if (module := self.module("overlay")) is None:
            return None
        if not isinstance(overlay := getattr(module, "OVERLAY", None), Overlay):
            raise self.error("overlay.py", "it must set OVERLAY to an Overlay", r"^OVERLAY\b")
        return overlay

    @property
    def constants(self) -> Mapping[str, Any]:
        """Its own, or those of its carrier."""
        name = f"...{self._carrier}.constants"
        module = import_module(name, __package__) if self._carrier else self._root
        return {name: value for name, value in vars(module).items() if name.isupper()}

    def carrier(self, carried: "Protocol") -> "Protocol | None":
        """The protocol in which this extension carries TBus, if it has one."""
        if not self._carrier:
            return None
        module = import_module(f"...{self._carrier}.protocol", __package__)
        found: Protocol = getattr(module, self._carrier)(carried)
        return found

    def module(self, name: str, home: str | None = None) -> ModuleType | None:
        """One of its modules, if it has it. A built-in one keeps it in the package `home`/NAME."""
        if not self.path.is_dir():
            return self._root if name == "overlay" else None
        package = f"{home}.{self.name}" if home and self.is_built_in else self._root.__name__
        with self.running():
            return import_module(f"{package}.{name}") if find_spec(f"{package}.{name}") else None

    def text(self, file_name: str) -> str:
        """Empty if it has no such file."""
        try:
            path = self.path / file_name
            return "\n".join([*read_lines(path), ""]) if path.exists() else ""
        except ValueError as error:
            raise ExtensionError(str(error)) from None

    def toml(self, file_name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(file_name))
        except tomllib.TOMLDecodeError as error:
            raise ExtensionError(f"{self.path / file_name} is not valid TOML: {error}") from None

    def error(self, file_name: str, why: str, *patterns: str) -> ExtensionError:
        """It names the first line that one of `patterns` matches, trying each in turn."""
        path = self.path / file_name if self.path.is_dir() else self.path
        lines = path.read_text("utf-8", "replace").split("\n") if path.is_file() else []
        found = (n for it in patterns for n, line in enumerate(lines, 1) if re.search(it, line))
        return _error(path, next(found, None), why)

    @contextmanager
    def running(self, *passed_on: type[Exception]) -> Iterator[None]:
        """Around a call of a vendor's code. What that raises becomes an ExtensionError."""
        if self.is_built_in:
            yield
            return
        try:
            with redirect_stdout(sys.stderr):  # our own output may be JSON
                yield
        except CannotDo:
            raise
        except passed_on:
            raise
        except SyntaxError as error:
            raise _error(error.filename or self.path, error.lineno, error.msg) from None
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [at for at in frames if Path(at.filename).is_relative_to(self.path)]
            last = (own or frames)[-1]
            raise _error(last.filename, last.lineno, f"{type(error).__name__}: {error}") from None

    @property
    def _carrier(self) -> str | None:
        return getattr(self._root, "CARRIER", None) if self.is_built_in else None

    @cached_property
    def _root(self) -> ModuleType:
        """Its package, or its only module."""
        with self.running():
            return import_module(self.module_name) if self.module_name else _run(self.path)


def _run(path: Path) -> ModuleType:
    """Under a name of its own, so that it hides no other module."""
    name, file = f"tbus_extension_{next(_numbers)}", path / "__init__.py" if path.is_dir() else path
    spec = spec_from_file_location(name, file) if file.exists() else None
    if spec is None:  # a folder without `__init__.py`
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(path)]
    sys.modules[name] = module = module_from_spec(spec)
    sys.path.append(folder := str(path.parent))  # it may import its neighbours
    try:
        if file.exists() and spec.loader:
            spec.loader.exec_module(module)
    finally:
        sys.path.remove(folder)
    return module


def _error(path: str | Path, line: int | None, why: str) -> ExtensionError:
    return ExtensionError(f"{path}{f', line {line}' if line else ''}: {' '.join(why.split())}")
