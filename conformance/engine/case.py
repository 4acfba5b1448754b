"""What a case is, and how one declares what it needs."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, TypeVar

from tbus.spec.rules import Rule

# Takes a harness, and perhaps one row of a table. A case for a FREE rule returns what it saw.
Script = TypeVar("Script", bound=Callable[..., Awaitable[str | None]])
A = TypeVar("A")
B = TypeVar("B")


class Stage(Enum):
    """What a case does to a server, which decides what may run at the same time."""

    CLIENT_LIMIT = auto()  # opens as many connections as the server allows: runs alone
    SHARED = auto()  # disturbs no other case
    MESH = auto()  # simulates a neighbouring server: runs beside shared cases
    BANDWIDTH = auto()  # sends large or many packets: runs only beside cases that wait for timers
    STORE = auto()  # needs the whole store: runs only beside waiting cases that store nothing
    HOSTILE = auto()  # sends bad bytes: runs last, because a weak server may not survive


FLOODS = "sends a flood of packets"
_DISRUPTIVE_STAGES = {
    Stage.CLIENT_LIMIT: "takes every client slot",
    Stage.MESH: "simulates a neighbour",
    Stage.STORE: "needs the store to itself",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    id: str
    rule: Rule
    title: str
    script: Callable[..., Awaitable[str | None]]
    arguments: tuple[Any, ...]
    stage: Stage
    clients: int  # connections open at once
    stored: int  # items in the store at once
    seconds: float  # spent waiting for timers
    disruptive: str  # why it does not run on a server that others use
    own_server: bool  # starts a server with flags of its own
    mesh: bool  # simulates a neighbouring server
    repeats: int  # does one thing up to this many times
    inferred: bool  # checks a part of the rule that is marked ‡
    # A suite lists its protocol's basic features in an IntEnum, in which each may depend on those
    # before it. A case that proves one is a *prerequisite*, and runs first. If it fails, a case
    # that used the feature and then waited in vain is reported as blocked, not as a new failure.
    proves: IntEnum | None

    @property
    def extensions(self) -> tuple[str, ...]:
        return (self.rule.extension,) if self.rule.extension else ()


class Registry:
    """Collects the cases for a set of rules, through the `case` decorator."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._cases: dict[str, Case] = {}
        self._by_script: dict[object, list[Case]] = {}

    def cases(self, is_wanted: Callable[[Rule], object] = bool) -> tuple[Case, ...]:
        """Those registered so far, in the order of their rules."""
        order = {rule: index for index, rule in enumerate(self._rules)}
        wanted = (case for case in self._cases.values() if is_wanted(case.rule))
        return tuple(sorted(wanted, key=lambda case: order[case.rule.id]))

    def cases_of(self, script: object) -> list[Case]:
        return self._by_script.get(script, [])

    def case(
        self,
        rule: str,
        *,
        each: Mapping[str, Any] | None = None,
        stage: Stage = Stage.SHARED,
        clients: int = 3,
        stored: int = 0,
        seconds: float = 0,
        disruptive: str = "",
        own_server: bool = False,
        mesh: bool = False,
        repeats: int = 0,
        inferred: bool = False,
        proves: IntEnum | None = None,
        name: str = "",
        title: str = "",
    ) -> Callable[[Script], Script]:
        """Register a case, or one for each row of a table. Users keep the ids: never rename one."""
        if rule not in self._rules:
            raise ValueError(f"there is no rule {rule}")
        usual_reason = _DISRUPTIVE_STAGES[Stage.MESH] if mesh else ""

        def register(script: Script) -> Script:
            family = f"{rule}/{name or script.__name__.replace('_', '-')}"
            summary = " ".join((title or script.__doc__ or "").split("\n\n")[0].split())
            rows = {f".{key}": (value,) for key, value in each.items()} if each else {"": ()}
            for suffix, arguments in rows.items():
                if family + suffix in self._cases:
                    raise ValueError(f"two cases are called {family + suffix}")
                self._cases[family + suffix] = Case(
                    id=family + suffix,
                    rule=self._rules[rule],
                    title=summary,
                    script=script,
                    arguments=arguments,
                    stage=stage,
                    clients=clients,
                    stored=stored,
                    seconds=seconds,
                    disruptive=disruptive or _DISRUPTIVE_STAGES.get(stage, usual_reason),
                    mesh=mesh or stage is Stage.MESH,
                    repeats=repeats,
                    own_server=own_server,
                    inferred=inferred,
                    proves=proves,
                )
                self._by_script.setdefault(script, []).append(self._cases[family + suffix])
            return script

        return register


def cross(first: Mapping[str, A], second: Mapping[str, B]) -> dict[str, tuple[A, B]]:
    """Every pairing of the rows of two tables."""
    return {f"{a}.{b}": (one, other) for a, one in first.items() for b, other in second.items()}
