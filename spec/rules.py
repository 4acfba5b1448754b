"""Every rule of the protocol, read from `rules.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files
from types import MappingProxyType
from typing import Literal


class Level(StrEnum):
    MUST = "MUST"  # published, or nothing works without it
    SHOULD = "SHOULD"  # our choice where the publication is silent or soft
    FREE = "FREE"  # implementations may differ


INFERRED_MARK = "‡"


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    level: Level
    role: Literal["broker", "client"]
    section: str
    title: str
    # Markdown. ‡ follows what is inferred from the publication, or is a tolerance of ours.
    text: str

    @property
    def group(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def has_inferred_part(self) -> bool:
        return INFERRED_MARK in self.text


def _load() -> dict[str, Rule]:
    document = tomllib.loads(files(__package__).joinpath("rules.toml").read_text("utf-8"))
    return {
        rule["id"]: Rule(
            id=rule["id"],
            level=Level(rule["level"]),
            role=section["role"],
            section=section["title"],
            title=rule["title"],
            text=rule["text"],
        )
        for section in document["section"]
        for rule in section["rule"]
    }


RULES: Mapping[str, Rule] = MappingProxyType(_load())
