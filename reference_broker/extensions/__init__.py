"""The broker's side of the extensions. Unlike the core, they may use the toolkit.

An extension may have `extension.py` with `EXTENSION`, a subclass of `shell.extension.Extension`,
and `flags.py` with `FLAGS`, which `--help` reads and which must therefore load at once. The
built-in ones keep these in the folders here.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tbus.spec import Dialect
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT

from .. import options
from ..errors import CannotStart
from ..options import Flag

if TYPE_CHECKING:
    from ..core.broker import Broker
    from ..shell.extension import Extension

_COMMON_FLAGS = ("dialect", "version", "help", "codec", "more_flags", "extend")


def flags_of(reference: str) -> tuple[Flag, ...]:
    extension = extensions.load(reference)
    found = getattr(extension.module("flags", __name__) or object, "FLAGS", ())
    if not (isinstance(found, list | tuple) and all(isinstance(each, Flag) for each in found)):
        raise extension.error("flags.py", "FLAGS must be a list of Option", r"^FLAGS\b")
    return tuple(found)


def kind_of(reference: str) -> "type[Extension]":
    """One without `extension.py` only has its name listed."""
    from ..shell.extension import Extension

    extension = extensions.load(reference)
    module = extension.module("extension", __name__)
    kind = getattr(module, "EXTENSION", None) if module else Extension
    if not (isinstance(kind, type) and issubclass(kind, Extension)):
        why = "it must set EXTENSION to a subclass of Extension"
        raise extension.error("extension.py", why, r"^EXTENSION\b")
    return kind


def extension_flags(references: Iterable[str] = ()) -> tuple[Flag, ...]:
    """`--extension`, the flags of all built-in extensions, and those of the vendors among these."""
    known = ", ".join(extensions.names())
    help_text = f"Switch on one of {known}; or a vendor's, which is run as Python. Repeatable."
    found = [Flag("extension", list, "NAME|PATH", help_text)]
    found += (flag for name in extensions.names() for flag in flags_of(name))
    for vendor in extensions.vendors(references):
        for flag in flags_of(vendor.reference):
            taken = (
                *_COMMON_FLAGS,
                *(each.name for each in (*options.flags(DEFAULT_PORT), *found)),
            )
            if flag.name in taken or not flag.name.isidentifier():
                why = "is taken" if flag.name in taken else "must have a Python name, with _ for -"
                raise vendor.error(
                    "flags.py",
                    f"the flag {flag.spelling} {why}",
                    f"[\"']{re.escape(flag.name)}[\"']",
                )
            found.append(flag)
    return tuple(found)


def check_unused_flags(references: tuple[str, ...], given: Mapping[str, Any]) -> None:
    """A flag without its extension must not look as if it had an effect."""
    for name in sorted(set(extensions.names()) - set(references)):
        for flag in flags_of(name):
            if given[flag.name] != flag.default and given[flag.name] not in ([], ()):
                raise CannotStart(f"{flag.spelling} needs --extension {name}")


def install(
    references: tuple[str, ...],
    broker: "Broker",
    flags: Mapping[str, Any],
    dialect: Dialect | None = None,
) -> "list[Extension]":
    """`dialect` is that of the broker's codec. Extensions find it among their flags."""
    from ..shell.extension import start_extensions

    kinds = {extensions.load(each).name: kind_of(each) for each in references}
    with ExitStack() as stack:
        for vendor in extensions.vendors(references):
            stack.enter_context(vendor.running(CannotStart))
        return start_extensions(kinds, broker, {**flags, "dialect": dialect})
