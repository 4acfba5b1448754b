"""The rules of plain TBus."""

import tomllib
from collections.abc import Mapping
from enum import StrEnum
from importlib.resources import files
from types import MappingProxyType

from tbus.spec.rules import Rule, read_rules

from . import constants


class Profile(StrEnum):
    """How much of the protocol a broker claims."""

    FULL = "full"
    CORE = "core"  # all but the mesh: no MESH rule, and nothing that another says of neighbours


MESH_GROUP = "MESH"
_DOCUMENT = tomllib.loads(files(__package__).joinpath("rules.toml").read_text("utf-8"))
RULES: Mapping[str, Rule] = MappingProxyType(read_rules(_DOCUMENT, vars(constants)))
