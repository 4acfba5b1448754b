"""The extensions, found by their folders: nothing outside them names one.

A folder holds `rules.toml`, which begins with a `summary`; `page.md`, its prose for the site;
`__init__.py`, with its constants; and, if it adds to the wire format, `overlay.py` with `OVERLAY`.
One that puts another protocol under TBus names its folder in the constant `CARRIER`. The function
of that name in its `protocol.py` is given TBus, and returns the `Protocol`.
"""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tbus.common.textfile import nearest

from .. import constants
from ..capabilities import CAPABILITIES_FORMAT_VERSION as CAPABILITIES_FORMAT_VERSION
from ..capabilities import CAPABILITIES_TOPIC as CAPABILITIES_TOPIC

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol
    from tbus.spec.rules import Rule

    from ..overlay import Overlay

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Extension:
    name: str

    @property
    def folder(self) -> Path:
        return _HERE / self.name

    @property
    def summary(self) -> str:
        return str(self._document["summary"])

    @cached_property
    def rules(self) -> "Mapping[str, Rule]":
        from tbus.spec.rules import read_rules

        numbers = {**vars(constants), **self.constants}
        return MappingProxyType(read_rules(self._document, numbers, self.name))

    @property
    def overlay(self) -> "Overlay | None":
        if not (self.folder / "overlay.py").exists():
            return None
        overlay: Overlay = import_module(f".{self.name}.overlay", __name__).OVERLAY
        return overlay

    @property
    def constants(self) -> Mapping[str, Any]:
        """Its own, or those of its carrier."""
        name = f"...{self._carrier}.constants" if self._carrier else f".{self.name}"
        module = import_module(name, __name__)
        return {name: value for name, value in vars(module).items() if name.isupper()}

    def carrier(self, carried: "Protocol") -> "Protocol | None":
        """The protocol in which this extension carries TBus, if it has one."""
        if not self._carrier:
            return None
        module = import_module(f"...{self._carrier}.protocol", __name__)
        found: Protocol = getattr(module, self._carrier)(carried)
        return found

    @property
    def _carrier(self) -> str | None:
        return getattr(import_module(f".{self.name}", __name__), "CARRIER", None)

    @cached_property
    def _document(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / "rules.toml").read_text("utf-8"))


@cache
def names() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in _HERE.glob("*/rules.toml")))


def chosen(arguments: Iterable[str] | None) -> tuple[str, ...]:
    """Names as a user gave them, in order and once each. Raises ValueError with a sentence."""
    given = {name.strip().lower() for argument in arguments or () for name in argument.split(",")}
    for name in sorted(given - set(names())):
        known = ", ".join(names())
        raise ValueError(
            f"there is no extension {name!r}; the nearest is {nearest(name, names())!r}, of {known}"
        )
    return tuple(sorted(given))


@cache
def load(name: str) -> Extension:
    return Extension(name)


@cache
def all_rules() -> "Mapping[str, Rule]":
    """Those of plain TBus, then those of each extension."""
    from tbus.spec.protocols.tbus.rules import RULES

    more = {key: rule for name in names() for key, rule in load(name).rules.items()}
    return MappingProxyType({**RULES, **more})
