"""Refuses a vendor's extension that does not fit TBus, before any command works with it.

It must also fit every built-in extension, named or not, since the clients and the analysis of
captures always know those.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tbus.spec.rules import Level, Rule
from tbus.spec.schema import SchemaError

from ..overlay import extended
from ..overlay_checks import faults
from ..packets import PACKETS
from ..rules import RULES
from .extension import Extension, ExtensionError

_PARTS = ("overlay.py", "rules.toml", "extension.py")
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*")
_RULE_ID = re.compile(r"[A-Z][A-Z0-9]*(-[A-Z0-9]+)+")
_ROLES = ("broker", "client")


@cache
def refuse_clashes(built_in: tuple[Extension, ...], vendors: tuple[Extension, ...]) -> None:
    packets = extended(PACKETS, filter(None, (each.overlay for each in built_in)))
    rules = {**RULES, **{key: rule for each in built_in for key, rule in each.rules.items()}}
    by_name = {each.name: each for each in built_in}
    for each in vendors:
        _check_place(each, by_name.setdefault(each.name, each))
        packets = _with_overlay(each, packets)
        rules |= _rules(each, rules)
        _check_examples(each, {packet.name for packet in packets})


def _check_place(extension: Extension, first_of_its_name: Extension) -> None:
    path, name = extension.path, extension.name
    if not (any((path / each).exists() for each in _PARTS) or path.suffix == ".py"):
        wanted = f"a .py file, or a folder with one of {', '.join(_PARTS)}"
        raise ExtensionError(f"{path} is no extension, which is {wanted}")
    if not _NAME.fullmatch(name):
        why = "must be ASCII letters, digits, _, - and ."
        raise ExtensionError(f"{path}: the extension's name {name!r} {why}")
    if first_of_its_name is not extension:
        owner = "a built-in one" if first_of_its_name.is_built_in else first_of_its_name.path
        raise ExtensionError(f"{path}: the extension's name {name!r} is taken by {owner}")


def _with_overlay(extension: Extension, packets: tuple[Any, ...]) -> tuple[Any, ...]:
    if not (overlay := extension.overlay):
        return packets
    try:
        fault = next(faults(packets, overlay), None)
    except SchemaError as error:
        fault = str(error).partition(":")[0].rpartition(".")[2], str(error)
    except Exception as error:  # Construct lets through whatever a wrong argument causes
        fault = "Overlay", f"the overlay cannot be used ({type(error).__name__}: {error})"
    if fault is None:
        return extended(packets, [overlay])
    word = re.escape(fault[0])
    patterns = rf"""["']{word}["']""", rf"^(?!from|import)[^#\"]*\b{word}\b", r"^OVERLAY\b"
    raise extension.error("overlay.py", fault[1], *patterns)


def _check_examples(extension: Extension, packets: set[str]) -> None:
    for name, table in extension.toml("examples.toml").items():
        listed = table.get("examples", []) if isinstance(table, dict) else None
        is_fine = isinstance(listed, list) and all(isinstance(each, dict) for each in listed)
        if not (is_fine and name in packets):
            why = f"{name!r} must be a packet's table, with `examples = [{{ ... }}]`"
            raise extension.error("examples.toml", why, rf"^\[*{re.escape(name)}\b")


def _rules(extension: Extension, taken: Mapping[str, Rule]) -> Mapping[str, Rule]:
    try:
        for word, why in _faults_of_rules(extension.document, taken):
            raise extension.error("rules.toml", why, rf"""=\s*["']{re.escape(word)}["']""", r"^\[")
        return extension.rules
    except ExtensionError:
        raise
    except KeyError as error:
        why = f"{error.args[0]} is no constant of __init__.py or of TBus, and no unit"
        raise extension.error("rules.toml", why, rf"[{{:]{error.args[0]}[:}}]") from None
    except (TypeError, AttributeError, ValueError):
        why = "write [[section]] and [[section.rule]], and let each {NAME} stand for a number"
        raise extension.error("rules.toml", why, r"^\[\w|^\[\[rule", r"\{[A-Z]") from None


def _faults_of_rules(
    document: Mapping[str, Any], taken: Mapping[str, Rule]
) -> Iterator[tuple[str, str]]:
    """Each is a text of the line at fault, and a sentence."""
    seen = set()
    for key in document.keys() - {"summary", "section"}:
        yield key, f"unknown key {key!r}; a rule is a [[section.rule]] below a [[section]]"
    for section in document.get("section", ()):
        title = section.get("title")
        if not (isinstance(title, str) and section.get("role") in _ROLES and section.get("rule")):
            yield str(title), 'a section needs a title, the role "broker" or "client", and a rule'
        for rule in section["rule"]:
            id_ = str(rule.get("id"))
            for key in ("id", "level", "title", "text"):
                if not isinstance(rule.get(key), str):
                    yield id_, f"a rule needs the key {key!r}, with a quoted text"
            if not _RULE_ID.fullmatch(id_):
                yield id_, f"the rule id {id_!r} must have the form ACME-1"
            if rule["level"] not in list(Level):
                yield rule["level"], f"the level of {id_} must be one of {', '.join(Level)}"
            if id_ in taken:
                yield id_, f"the rule id {id_} is taken by {taken[id_].extension or 'TBus'}"
            if id_ in seen:
                yield id_, f"two rules have the id {id_}"
            seen.add(id_)
