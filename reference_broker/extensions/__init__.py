"""The broker's extensions, found by their folders. Unlike the core, they may use the toolkit.

A folder holds `extension.py` with `EXTENSION`, a subclass of `shell.extension.Extension`, and
perhaps `flags.py` with `FLAGS`, which `--help` reads and which must therefore load at once.
"""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbus.spec import Dialect
from tbus.spec.protocols.tbus import extensions

from ..errors import CannotStart
from ..options import Flag

if TYPE_CHECKING:
    from ..core.broker import Broker
    from ..shell.extension import Extension


def flags_of(name: str) -> tuple[Flag, ...]:
    if not (Path(__file__).parent / name / "flags.py").exists():
        return ()
    return tuple(importlib.import_module(f"{__name__}.{name}.flags").FLAGS)


def extension_flags() -> tuple[Flag, ...]:
    known = ", ".join(extensions.names())
    switch = Flag("extension", list, "NAME", f"Switch on one of: {known}. Repeatable.")
    return switch, *(flag for name in extensions.names() for flag in flags_of(name))


def check_unused_flags(names: tuple[str, ...], given: Mapping[str, Any]) -> None:
    """A flag without its extension must not look as if it had an effect."""
    for name in sorted(set(extensions.names()) - set(names)):
        for flag in flags_of(name):
            if given[flag.name] != flag.default and given[flag.name] not in ([], ()):
                raise CannotStart(f"{flag.spelling} needs --extension {name}")


def install(
    names: tuple[str, ...],
    broker: "Broker",
    flags: Mapping[str, Any],
    dialect: Dialect | None = None,
) -> "list[Extension]":
    """`dialect` is that of the broker's codec. Extensions find it among their flags."""
    flags = {**flags, "dialect": dialect}
    kinds = {
        name: importlib.import_module(f"{__name__}.{name}.extension").EXTENSION for name in names
    }
    installed: dict[str, Extension] = {}

    def capabilities() -> dict[str, Any]:
        listed = {name: installed[name].capabilities() for name in sorted(installed)}
        return {"format_version": extensions.CAPABILITIES_FORMAT_VERSION, "extensions": listed}

    for name in sorted(names, key=lambda each: kinds[each].layer):
        installed[name] = kinds[name](broker, flags)
    if names:  # outermost: any client that is connected may ask
        broker.system_requests.by_topic[extensions.CAPABILITIES_TOPIC] = capabilities
        broker.lifecycle.wrap("open_request", broker.system_requests.intercept)
    return list(installed.values())
