"""What a case is, and how one declares what it needs."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, TypeVar

from tbus.spec import Rule
from tbus.spec.protocols.tbus.extensions import all_rules

# Takes the bus or rig, and perhaps one row of a table. A FREE case returns what it saw.
Script = TypeVar("Script", bound=Callable[..., Awaitable[str | None]])
A = TypeVar("A")
B = TypeVar("B")


class Stage(Enum):
    """What a case may run beside."""

    CLIENT_LIMIT = auto()  # fills the client places: beside nothing
    SHARED = auto()
    MESH = auto()  # poses as a neighbour: beside shared cases
    BANDWIDTH = auto()  # large or many packets: beside timers only
    STORE = auto()  # needs the whole store: beside timers that store nothing
    HOSTILE = auto()  # sends bad bytes: last, because a weak broker may not survive


class Feature(IntEnum):
    """Something basic that many cases lean on. Each may lean on those before it.

    A foundation case proves each one first. If that fails, a case that used the ability and then
    waited in vain is blocked by the foundation, and is no failure of its own.
    """

    CONNECT = auto()
    PING = auto()
    SUBSCRIBE = auto()
    JOINED_PACKETS = auto()
    DELIVERY = auto()
    WILDCARD = auto()
    PRIORITY = auto()
    LONG_LENGTHS = auto()
    REQUESTS = auto()
    RESPONSES = auto()
    CONTENT = auto()
    UNSUBSCRIBE = auto()
    BULK = auto()
    STORAGE = auto()
    STORED_REQUESTS = auto()
    STORED_RESPONSES = auto()
    CANCEL = auto()
    DEFAULT_MEMORY_LIMIT = auto()
    MEMORY_LIMIT = auto()
    NEIGHBOURS = auto()
    FORWARDING = auto()
    UNFINISHED_PACKETS = auto()
    STALLED_READERS = auto()


FLOODS = "floods the broker"
_DISRUPTIVE_STAGES = {
    Stage.CLIENT_LIMIT: "fills the client places",
    Stage.MESH: "poses as a neighbour",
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
    disruptive: str  # why a shared broker is spared this case
    own_broker: bool  # starts a broker with flags of its own
    mesh: bool  # poses as a neighbour
    repeats: int  # one thing, up to this many times
    inferred: bool  # checks a part of the rule that is marked ‡
    proves: Feature | None

    @property
    def extensions(self) -> tuple[str, ...]:
        return (self.rule.extension,) if self.rule.extension else ()


REGISTRY: dict[str, Case] = {}
CLIENT_REGISTRY: dict[str, Case] = {}
EXTENSION_REGISTRY: dict[str, Case] = {}


def case(
    rule: str,
    *,
    each: Mapping[str, Any] | None = None,
    stage: Stage = Stage.SHARED,
    clients: int = 3,
    stored: int = 0,
    seconds: float = 0,
    disruptive: str = "",
    own_broker: bool = False,
    mesh: bool = False,
    repeats: int = 0,
    inferred: bool = False,
    proves: Feature | None = None,
    name: str = "",
    title: str = "",
) -> Callable[[Script], Script]:
    """Register a case, or one for each row of a table. Users keep the ids: never rename one."""

    known = all_rules()[rule]
    of_brokers = EXTENSION_REGISTRY if known.extension else REGISTRY
    registry = CLIENT_REGISTRY if known.role == "client" else of_brokers
    usual_reason = _DISRUPTIVE_STAGES[Stage.MESH] if mesh else ""

    def register(script: Script) -> Script:
        family = f"{rule}/{name or script.__name__.replace('_', '-')}"
        summary = " ".join((title or script.__doc__ or "").split("\n\n")[0].split())
        rows = {f".{key}": (value,) for key, value in each.items()} if each else {"": ()}
        for suffix, arguments in rows.items():
            if family + suffix in registry:
                raise ValueError(f"two cases are called {family + suffix}")
            registry[family + suffix] = Case(
                id=family + suffix,
                rule=known,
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
                own_broker=own_broker,
                inferred=inferred,
                proves=proves,
            )
        return script

    return register


def cross(first: Mapping[str, A], second: Mapping[str, B]) -> dict[str, tuple[A, B]]:
    """Every pairing of the rows of two tables."""
    return {f"{a}.{b}": (one, other) for a, one in first.items() for b, other in second.items()}
