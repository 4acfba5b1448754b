"""How a script is played, and what can come of it."""

import math
from dataclasses import dataclass, field
from typing import Generic

from tbus.conformance.engine.outcome import Breach
from tbus.conformance.transport.trace import Trace

from .script import S

# Values of `Failure.check` that no oracle gives.
CRASH = "crash"
HANG = "hang"  # only for an adapter that tells it from a crash
DIFFERENCE = "difference"


@dataclass(frozen=True, kw_only=True)
class PlayMode:
    # How long to wait for a reply. With None, as long as the rules allow.
    short_wait: float | None = None
    budget: float = math.inf  # seconds, after which a workload starts no further round
    most_stored: int = 0  # items that a script may leave in a server which others use too
    waived: frozenset[str] = frozenset()  # SHOULD rules that are not checked
    compares: bool = False  # whether the observations will be compared with another server's


class Violation(Exception):
    """`check` names what went wrong in words that do not change from script to script."""

    def __init__(self, rule: str, check: str, breach: Breach) -> None:
        self.rule = rule
        self.check = check
        self.breach = breach


@dataclass(frozen=True)
class Observation:
    """Something that the MUST rules leave open. `rule` is the SHOULD, if any, that settles it."""

    rule: str | None
    what: str
    value: object


@dataclass
class Coverage:
    rules: set[str] = field(default_factory=set)
    transitions: set[tuple[str, str, str]] = field(default_factory=set)
    steps: int = 0
    depths: dict[str, int] = field(default_factory=dict)  # the most rounds of each workload
    skipped: set[str] = field(default_factory=set)  # why some scripts could not be played


@dataclass
class PlayResult(Generic[S]):
    script: S  # the steps that applied and the rounds that were begun, up to a failure
    story: list[str]  # a line for each of those steps
    observations: list[Observation]
    trace: Trace
    waived: frozenset[str]
    seconds: float = 0
    violation: Violation | None = None
    is_complete: bool = True  # false if the server was full, or the script took too long to judge
    skipped: str = ""  # why it cannot be played on this server


@dataclass(kw_only=True)
class Failure(Generic[S]):
    rule: str
    check: str
    expected: str
    observed: str
    play: PlayResult[S]
    server: str
    is_silence: bool = False  # a reply did not come, which only a full wait can prove
    has_exited: bool = False
    stderr: str = ""

    @property
    def is_outage(self) -> bool:
        """Whether the server has stopped serving."""
        return self.check in (CRASH, HANG)
