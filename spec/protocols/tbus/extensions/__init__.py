"""The extensions, found by their folders: nothing outside them names one.

A folder holds `rules.toml`, which begins with a `summary`; `page.md`, its prose for the site;
`__init__.py`, with its constants; and, if it adds to the wire format, `overlay.py` with `OVERLAY`.
One that puts another protocol under TBus has `carrier.py`, with that protocol's `constants` and a
function `carrier`, which is given TBus and returns the `Protocol`.
"""

import importlib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any

from tbus.common.textfile import nearest

from .. import constants
from ..capabilities import CAPABILITIES_FORMAT_VERSION as CAPABILITIES_FORMAT_VERSION
from ..capabilities import CAPABILITIES_TOPIC as CAPABILITIES_TOPIC

if TYPE_CHECKING:
    from tbus.spec.model import Model
    from tbus.spec.protocol import Protocol
    from tbus.spec.rules import Rule

    from ..dialect import Dialect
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
        module = self._module("overlay")
        return module.OVERLAY if module else None

    @property
    def constants(self) -> Mapping[str, Any]:
        carrier = self._module("carrier")
        module = (
            carrier.constants if carrier else importlib.import_module(f".{self.name}", __name__)
        )
        return {name: value for name, value in vars(module).items() if name.isupper()}

    def carrier(self, carried: "Protocol") -> "Protocol | None":
        """The protocol in which this extension carries TBus, if it has one."""
        module = self._module("carrier")
        return module.carrier(carried) if module else None

    @cached_property
    def _document(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / "rules.toml").read_text("utf-8"))

    def _module(self, name: str) -> ModuleType | None:
        if not (self.folder / f"{name}.py").exists():
            return None
        return importlib.import_module(f".{self.name}.{name}", __name__)

    def framing_model(self, dialect: "Dialect") -> "Model | None":
        """The model of the frames in which this extension carries TBus, if it has any."""
        if not (self.folder / "carrier.py").exists():
            return None
        from dataclasses import replace

        from tbus.spec.walker import walk

        from ..protocol import tbus

        carrier = tbus(dialect, [self.name]).carriers[0]
        return replace(walk(carrier.packets, dialect), protocol=carrier)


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
