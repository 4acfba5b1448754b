"""How an attempt at a case can end, and what is reported of it."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple, Self

from tbus.spec.rules import Rule

from ..transport.decoder import Decoder
from ..transport.trace import Trace
from .case import Case
from .signals import INTERRUPTED
from .specification import Specification


class Symptom(Enum):
    WRONG = auto()  # a packet that proves the fault by itself
    ALTERED = auto()  # a delivery that differs from what was published
    SILENCE = auto()
    CLOSED = auto()
    MALFORMED = auto()
    MISTIMED = auto()  # too early or too late, as far as a loaded machine can tell


class Breach(Exception):
    """The server or client did not do what a rule says."""

    def __init__(
        self,
        expected: str,
        observed: str,
        symptom: Symptom = Symptom.WRONG,
        *,
        sent: object = None,
        got: object = None,
    ) -> None:
        super().__init__(f"expected {expected}; got {observed}")
        self.expected = expected
        self.observed = observed
        self.symptom = symptom
        # The steps to mark in the exchange.
        self.sent = sent
        self.got = got
        self.equal_ones_after = 0  # that came after `got`, and are not the one that is meant
        # Set when the step was only preparation, which that other rule governs.
        self.setup_rule: str | None = None
        # Set by a case that checks several rules, to the one that is broken.
        self.rule: str | None = None
        # The case failed while preparing, and so says nothing about its own rule.
        self.is_only_setup = False
        self.inferred = False
        # It came after a timer of the server's was due, and load can make a timer late.
        self.follows_timer = False

    @property
    def needs_confirming(self) -> bool:
        """Load, or another case, could have caused it."""
        is_vague = self.symptom in (Symptom.SILENCE, Symptom.CLOSED, Symptom.MISTIMED)
        return is_vague or self.follows_timer


class SkipCause(StrEnum):
    ASKED = "asked"  # --skip
    LEFT_OUT = "left-out"  # a flag would include it
    BLOCKED = "blocked"  # by another case's failure
    NOT_RUN = "not-run"  # the run ended first


class Skip(Exception):
    """The case cannot be run here. The message says why, and how to include it."""

    cause = SkipCause.LEFT_OUT


class Inconclusive(Exception):
    """The suite itself missed a deadline, so what happened proves nothing."""


class ServerFull(Exception):
    """The server has unexpectedly refused a connection, because it has no free client slot."""


class Depth(NamedTuple):
    """How far a case went, if it scales its work to the server's pace."""

    reached: int
    goal: int
    unit: str

    def __str__(self) -> str:
        whole = f" of {self.goal:,}" if self.reached < self.goal else ""
        return f"{self.reached:,}{whole} {self.unit}"


@dataclass(kw_only=True, eq=False)
class Attempt:
    """One run of one case, before blame is given."""

    case: Case
    trace: Trace
    decoder: Decoder | None = None
    problem: Breach | Skip | Inconclusive | ServerFull | None = None
    observation: str = ""
    used: set[IntEnum] = field(default_factory=set)
    wire_faults: list[str] = field(default_factory=list)
    seconds: float = 0
    alone: bool = False
    unanswered_since: float | None = None
    depth: Depth | None = None

    @property
    def needs_confirming(self) -> bool:
        """Whether it has to be tried again, alone, before it counts."""
        problem = self.problem
        doubtful = isinstance(problem, Breach) and problem.needs_confirming
        return not self.alone and (doubtful or isinstance(problem, Inconclusive))


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    INFO = "info"
    SKIP = "skip"


@dataclass(kw_only=True)
class Result:
    case: Case
    # The rule that the verdict is about: the case's own, unless its preparation broke another.
    rule: Rule
    verdict: Verdict
    expected: str = ""
    observed: str = ""
    reason: str = ""  # of a skip
    skip_cause: SkipCause | None = None
    blocked_by: str | None = None
    inferred: bool = False
    known: bool = False  # listed in --known-failures
    seconds: float = 0
    trace: Trace | None = None
    depth: Depth | None = None
    rerun: str = ""
    rerun_note: str = ""  # if the command may not be enough to see it again
    after: str = ""  # the earlier case that did the damage

    @property
    def is_breach(self) -> bool:
        return self.verdict in (Verdict.FAIL, Verdict.WARN)


class Section(NamedTuple):
    """Preformatted text at the end of the HTML report."""

    title: str
    remark: str
    text: str


class Details:
    """What a suite adds to the reports. A subclass must survive pickling."""

    def scope(self) -> str:
        """How much of the protocol was judged, for the last sentence."""
        return ""

    def json(self) -> dict[str, object]:
        return {}

    def sections(self) -> list[Section]:
        return []

    def joined(self, other: Self) -> Self:
        """The details of a run that was split in two."""
        return self


@dataclass(kw_only=True)
class Report:
    specification: Specification
    role: str  # of what was judged
    target: str
    started: datetime
    seconds: float
    round_trip: float
    disruptive: bool
    details: Details = field(default_factory=Details)
    strict: bool = False
    results: list[Result]
    stderr: str = ""
    notes: list[str] = field(default_factory=list)
    # Why the run fails although no case does: stale known failures, or skips under --require-all.
    objections: list[str] = field(default_factory=list)
    unfinished: str = ""  # why the job is not done
    exit_code: int = 0
    conclusion: str = ""

    @property
    def is_interrupted(self) -> bool:
        return self.unfinished == INTERRUPTED

    @property
    def summary(self) -> dict[str, int]:
        verdicts = [result.verdict for result in self.results]
        return {verdict.value: verdicts.count(verdict) for verdict in Verdict}
