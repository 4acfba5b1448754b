"""The normative statements of MQTT 3.1.1."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files

from tbus.spec.rules import Rule, read_rules

_DOCUMENT = tomllib.loads(files(__package__).joinpath("rules.toml").read_text("utf-8"))
RULES: Mapping[str, Rule] = read_rules(_DOCUMENT, {})
# The other statements, each with the reason why a broker cannot be tested for it.
UNTESTED: Mapping[str, str] = {
    id_: entry["why"] for entry in _DOCUMENT["untested"] for id_ in entry["ids"]
}
