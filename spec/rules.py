"""The rules of a protocol, as a `rules.toml` holds them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Level(StrEnum):
    MUST = "MUST"  # published, or nothing works without it
    SHOULD = "SHOULD"  # our choice where the publication is silent or soft
    FREE = "FREE"  # implementations may differ


_PLACEHOLDER = re.compile(r"\{([A-Z][A-Z_]+)(?::(\w+))?\}")
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "ms": 0.001}
INFERRED_MARK = "‡"
MEANINGS = {
    Level.MUST: "The publication says so, or nothing can work without it. A breach fails.",
    Level.SHOULD: "Our choice where the publication is silent or soft. A breach gets a warning.",
    Level.FREE: "Implementations may differ. What one does is reported, and is never a fault.",
}


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    level: Level
    role: str  # who is bound by it, in the protocol's own word: "broker", "client", "node"
    section: str
    title: str
    # Markdown. ‡ follows what is inferred from the publication, or is a tolerance of ours.
    text: str
    why: str = ""  # our reason, for a SHOULD, a ‡, or leaving something FREE
    extension: str | None = None
    link: str = ""  # to the standard, for a rule that has no page on the site
    listed_on: str = "spec/rules"  # its page on the site, without the suffix

    @property
    def page(self) -> str:
        """Where the site has it. People link to this, so it never changes."""
        name = f"spec/extensions/{self.extension}" if self.extension else self.listed_on
        return f"{name}.html#{self.id.lower()}"

    @property
    def group(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def has_inferred_part(self) -> bool:
        return INFERRED_MARK in self.text


def read_rules(
    document: Mapping[str, Any], constants: Mapping[str, Any], extension: str | None = None
) -> dict[str, Rule]:
    """`{NAME}` or `{NAME:unit}` in a rule stands for the number that `constants` has."""

    def filled(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: _spelled(constants[match[1]], match[2]), text)

    return {
        rule["id"]: Rule(
            id=rule["id"],
            level=Level(rule["level"]),
            role=section["role"],
            section=section["title"],
            title=filled(rule["title"]),
            text=filled(rule["text"]),
            why=filled(rule.get("why", "")),
            extension=extension,
            link=document.get("link", ""),
            listed_on=document.get("page", Rule.listed_on),
        )
        for section in document["section"]
        for rule in section["rule"]
    }


def _spelled(number: float, unit: str | None) -> str:
    return f"{number / _UNITS[unit]:,.10g} {unit}" if unit else f"{number:,.10g}"
