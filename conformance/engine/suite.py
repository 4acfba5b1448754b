"""The value by which a protocol tells the engine what to run, and how."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tbus.spec.rules import Rule

from .case import Case
from .client_harness import ClientHarness
from .crash_detector import Pinger
from .harness import Harness
from .outcome import Report
from .plan import Plan
from .specification import Specification
from .target import Target

# Told of each case that has ended: (how many have, of how many, its id).
Progress = Callable[[int, int, str], None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Suite:
    """`Any` in the callables stands for the suite's own subclass of Suite, Settings or Target."""

    specification: Specification
    role: str  # of what is judged, as the rules call it
    cases: Sequence[Case]
    # `examine` of ServerRun, of ClientRun, or of a subclass.
    examine: Callable[[Any, Any, Progress], Awaitable[Report]]
    plan: Callable[[Sequence[Case], Any], Plan] = Plan

    # The feature that every case needs. If it is broken, no other case is run.
    handshake: IntEnum
    # The feature whose prerequisite is blamed for every delivery that arrives altered.
    content: IntEnum | None = None
    # A feature that nearly all preparation uses. If it is broken, wrong answers prove nothing.
    preparation: IntEnum | None = None
    # The id of the case that fails if any case of the run received a malformed packet.
    all_packets: str = ""

    def cases_of(self, rule: Rule) -> dict[str, list[Case]]:
        """By id, with the rows of a table under the id that they share."""
        families: dict[str, list[Case]] = {}
        for case in self.cases:
            if case.rule is rule:
                name = case.id.removeprefix(rule.id).partition(".")[0]  # a rule's id may have dots
                families.setdefault(rule.id + name, []).append(case)
        return families


@dataclass(frozen=True, kw_only=True, eq=False)
class ServerSuite(Suite):
    open_target: Callable[[Any], AbstractAsyncContextManager[Target]] = Target.open
    # For one attempt at a case. The last argument says whether it is a second, careful attempt.
    new_harness: Callable[[Any, Case, bool], Harness[Any]]
    is_alive: Callable[[Any], Awaitable[bool]]  # whether it answers a new connection at all
    new_pinger: Callable[[Any], Pinger] | None = None

    # The MUST rules that are blamed when a case kills the server: one for a case that sends bad
    # input, and one for a case whose own rule is not a MUST.
    survival_rule: str
    service_rule: str
    full_reply: str = "it refuses connections"  # how a server says that it has no free client slot


@dataclass(frozen=True, kw_only=True, eq=False)
class ClientSuite(Suite):
    new_harness: Callable[[Case, Any], ClientHarness]
