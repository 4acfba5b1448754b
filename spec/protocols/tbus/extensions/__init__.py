"""Finds an extension: a folder beside this file, an installed entry point, or a path.

Nothing outside its folders names a built-in one, and no other is loaded until a user names it.
Code passes an extension around as its `reference`, a text that `load` finds again in any process:
its name, or else its absolute path.
"""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from tbus.common.textfile import nearest

from ..capabilities import CAPABILITIES_FORMAT_VERSION as CAPABILITIES_FORMAT_VERSION
from ..capabilities import CAPABILITIES_TOPIC as CAPABILITIES_TOPIC
from .extension import BUILT_IN
from .extension import Extension as Extension
from .extension import ExtensionError as ExtensionError

if TYPE_CHECKING:
    from tbus.spec.rules import Rule

ENTRY_POINTS = "tbus.extensions"
Choice = str | os.PathLike[str]


@cache
def names() -> tuple[str, ...]:
    """Of the built-in ones."""
    return tuple(sorted(path.parent.name for path in BUILT_IN.glob("*/rules.toml")))


def chosen(arguments: Iterable[Choice] | None) -> tuple[str, ...]:
    """The references of what a user named, sorted and once each. Raises ExtensionError."""
    found: set[str] = set()
    for each in arguments or ():
        is_list = isinstance(each, str) and not os.path.exists(each)
        found.update(map(_reference, str(each).split(",") if is_list else [each]))
    references = tuple(sorted(found))
    if added := vendors(references):
        from .clashes import refuse_clashes

        refuse_clashes(tuple(map(load, names())), added)
    return references


def load(choice: Choice) -> Extension:
    return _load(_reference(choice))


def vendors(references: Iterable[str]) -> tuple[Extension, ...]:
    """Those of them that are not built in."""
    return tuple(load(each) for each in references if each not in names())


@cache
def all_rules(references: tuple[str, ...] = ()) -> "Mapping[str, Rule]":
    """Those of plain TBus, of each built-in extension, and of these."""
    from ..rules import RULES

    extensions = (*map(load, names()), *vendors(references))
    more = {key: rule for each in extensions for key, rule in each.rules.items()}
    return MappingProxyType({**RULES, **more})


def _reference(choice: Choice) -> str:
    name = str(choice).strip().lower()
    is_word = isinstance(choice, str) and os.sep not in name
    if is_word and (name in names() or name in _installed()):
        return name
    path = Path(os.path.abspath(os.path.expanduser(choice)))
    if name and os.path.exists(path):
        return path.name if path.parent == BUILT_IN and path.name in names() else str(path)
    if not is_word or name.endswith(".py"):
        raise ExtensionError(f"there is no file or folder {os.fspath(choice)}")
    known = sorted({*names(), *_installed()})
    raise ExtensionError(
        f"there is no extension {name!r}; the nearest is {nearest(name, known)!r}, "
        f"of {', '.join(known)}"
    )


@cache
def _installed() -> dict[str, str]:
    """The module of each entry point, by name. None of them is imported."""
    from importlib.metadata import entry_points  # which `--help` must not wait for

    return {each.name.lower(): each.module for each in entry_points(group=ENTRY_POINTS)}


@cache
def _load(reference: str) -> Extension:
    if reference in names():
        return Extension(reference, reference, BUILT_IN / reference, f"{__name__}.{reference}")
    if os.path.isabs(reference):
        path = Path(reference)
        return Extension(path.name.removesuffix(".py").lower(), reference, path)
    module = _installed()[reference]
    try:
        spec = find_spec(module)
    except Exception as error:  # it imports the packages around the module, which can raise any
        why = f"{type(error).__name__}: {error}"
        raise ExtensionError(f"the entry point {reference} cannot find {module}: {why}") from None
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not place:
        raise ExtensionError(f"the entry point {reference} names {module}, which is not installed")
    return Extension(reference, reference, Path(place), module)
