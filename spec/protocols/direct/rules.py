"""The rules of Direct, for the roles `directory` and `node`."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files

from tbus.spec.protocol import constants_of
from tbus.spec.rules import Rule, read_rules

from . import constants

_DOCUMENT = tomllib.loads(files(__package__).joinpath("rules.toml").read_text("utf-8"))
RULES: Mapping[str, Rule] = read_rules(_DOCUMENT, constants_of(constants))
# What the publication leaves open: a `title`, what is `open`, and `ours`.
CHOICES: list[dict[str, str]] = _DOCUMENT["choice"]
