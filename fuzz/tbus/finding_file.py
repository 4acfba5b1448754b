"""What a finding's file holds for TBus: the dialect, the rule's level and the script."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tbus.spec.protocols.tbus.extensions import all_rules

from ..engine.files import load_finding, save_finding
from ..engine.findings import Finding
from ..engine.outcome import DIFFERENCE
from .blame import SHOULDS
from .script import Script, from_json


@dataclass(frozen=True)
class Stored:
    script: Script
    dialect: Dialect
    extensions: tuple[str, ...]  # only the names: a file must not make us run code
    rule: str
    is_difference: bool
    waived: frozenset[str]


def save(
    finding: Finding[Script], out: Path, dialect: Dialect, seed: int, extensions: Sequence[str] = ()
) -> None:
    level = all_rules()[finding.rule].level
    named = {"extensions": list(extensions)} if extensions else {}
    save_finding(finding, out, seed, level=level, dialect=format_dialect(dialect), **named)


def load(path: Path) -> Stored:
    return load_finding(path, _read)


def _read(document: dict[str, Any]) -> Stored:
    return Stored(
        dialect=dialect_from(tomllib.loads(document["dialect"])),
        extensions=tuple(map(str, document.get("extensions", ()))),
        script=from_json(document["script"]),
        is_difference=document["check"] == DIFFERENCE,
        # Version 1 checked SHOULD rules only when it compared two brokers.
        waived=frozenset(map(str, document.get("waived", SHOULDS))),
        rule=str(document["rule"]),
    )
