"""What selection and the reports need to know of a protocol. It loads no case."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tbus.spec.rules import MEANINGS, Level, Rule


@dataclass(frozen=True, kw_only=True, eq=False)
class Specification:
    name: str  # of the protocol
    command: str  # that runs its suites
    rules: Mapping[str, Rule]  # for every role and extension, in the order of the reports
    client_role: str = "client"  # of what --client judges, as the rules call it
    # The ids of requirements that have no rule, each with the reason why it cannot be tested.
    untested: Mapping[str, str] = field(default_factory=dict)
    meanings: Mapping[Level, str] = field(default_factory=MEANINGS.copy)
    marks: Mapping[str, str] = field(default_factory=dict)  # signs in rules, and their meanings
    source: str = ""  # a sentence that cites the document behind the rules

    def role_of(self, name: str) -> str | None:
        """Whom the group, rule or case of this name is about."""
        head = name.strip().partition("/")[0].upper()
        return next((it.role for it in self.rules.values() if head in (it.id, it.group)), None)
