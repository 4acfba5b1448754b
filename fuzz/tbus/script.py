"""The steps of a script for a TBus broker, and their JSON form.

A script is a conversation of small steps between a few clients, or a single step that is a whole
workload. Any step can be left out. One that makes no sense when its turn comes is skipped.
"""

import re
from dataclasses import MISSING, dataclass, fields
from enum import StrEnum
from typing import Any

from ..engine.script import BaseScript

# Stands for the run's own first level inside damaged bytes. It is as long as that level.
PLACEHOLDER = "@" * 15
EVERYTHING = "(bare #)"
GENTLE_BURST = 300
GENTLE_LENGTH = 1 << 17
GENTLE_CLIENTS = 10
LONGEST_TIMER = 15  # a longer Timeout never runs out in a script
RUN = re.compile(r"\{([1-9][0-9]{0,5})(/?)\}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def spelled_out(name: str) -> str:
    """In a name, "{200}" stands for 200 letters, and "{200/}" for 200 levels."""
    return RUN.sub(lambda run: f"x{run[2]}" * int(run[1]), name) if "{" in name else name


class Op(StrEnum):
    """The values are in stored findings, as are those of `Step.how`, so they never change."""

    CONNECT = "connect"  # with an id that is connected already, it must be turned away
    LEAVE = "leave"
    PING = "ping"
    SUBSCRIBE = "subscribe"
    UNSUBSCRIBE = "unsubscribe"
    CROWD = "crowd"  # more clients, all with one filter
    PUBLISH = "publish"
    RESPOND = "respond"
    CANCEL = "cancel"
    ACKNOWLEDGE = "acknowledge"
    LIMIT = "limit"
    WILD_TOPIC = "wild-topic"
    TOO_EARLY = "too-early"
    DAMAGE = "damage"
    WAIT = "wait"
    # Workloads, which connect clients of their own.
    NAMES = "names"
    SWEEP = "sweep"
    CYCLE = "cycle"
    VISIT = "visit"
    RACE = "race"
    FLOOD = "flood"
    FILL = "fill"
    IDLE = "idle"
    CLIENT_SLOTS = "places"
    JOIN = "join"
    DIAL = "dial"
    EXTENSION = "extension"


class Option(StrEnum):
    """Variations of a workload. Each workload ignores those that mean nothing to it."""

    OLD_ITEMS = "old-items"  # one of each thing that a broker holds stays alive throughout
    NEW_NAMES = "new-names"  # each round has its own topic, PacketId or client id
    GROWING = "growing"  # each payload is a byte longer than the one before
    REQUESTS = "requests"
    PRIORITY = "priority"
    MIXED = "mixed"  # both priorities, and messages among requests
    WILDCARD = "wildcard"
    OVERLAP = "overlap"  # two filters of one client match
    BULK = "bulk"
    STORED = "stored"
    BARE = "bare"  # without the run's own prefix
    NEIGHBOUR = "neighbour"
    SECOND_PUBLISHER = "second-publisher"
    SECOND_READER = "second-reader"
    CHATTER = "chatter"  # other packets are due on the same connection
    KEEP_ALIVE = "keep-alive"  # a short one
    LOWERED = "lowered"
    EXPIRED = "expired"  # the store was full of items that have expired since
    SILENT_MEMBERS = "silent-members"  # of a mesh, which do not answer a CONNECT


class Life(StrEnum):
    NONE = "none"
    ZERO = "zero"
    LONG = "long"  # outlasts the script
    LONGEST = "longest"


@dataclass(frozen=True, kw_only=True)
class Message:
    topic: str = "a"
    request: bool = False
    priority: bool = False
    life: Life = Life.NONE
    packet_id: int = 1  # of a request
    payload: str = "text"  # or "binary", "empty", "same"
    data: str = ""  # the payload in hex, in place of one of those
    length: int = 0  # the Remaining Length to pad it to
    timeout: int = 0  # in place of that of its `life`

    @property
    def is_disruptive(self) -> bool:
        outlives_the_run = self.life is Life.LONGEST or self.timeout > LONGEST_TIMER
        return outlives_the_run or self.length > GENTLE_LENGTH


@dataclass(frozen=True, kw_only=True)
class Step:
    op: Op
    who: str = "a"  # a neighbour's name begins with "n"
    name: str = "a"  # a filter or a topic
    number: int = 1  # a packet id, a keep-alive's index, a limit, or which of several candidates
    how: str = ""
    clean_start: bool = False
    messages: tuple[Message, ...] = ()
    repeat: int = 1
    data: str = ""  # hex
    seconds: int = 0  # a keep-alive, or how long something lasts
    # Of workloads.
    ending: str = "disconnect"
    size: int = 0  # of a payload
    words: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    # How the bytes are sent.
    bulk: bool = False
    reorder: int = 0  # which permutation of the properties
    cuts: tuple[int, ...] = ()  # counted from the start of the last packet

    @property
    def is_neighbours(self) -> bool:
        return self.who.startswith("n")

    @property
    def is_workload(self) -> bool:
        return self.op in _WORKLOADS

    @property
    def needs_mesh(self) -> bool:
        is_joining = self.op in (Op.JOIN, Op.DIAL)
        return self.is_neighbours or Option.NEIGHBOUR in self.options or is_joining

    @property
    def is_disruptive(self) -> bool:
        is_crowd = self.how == "clients" and self.repeat + len(self.words) > GENTLE_CLIENTS
        return (
            self.needs_mesh
            or is_crowd
            or self.op in (Op.LIMIT, Op.FLOOD, Op.FILL, Op.CLIENT_SLOTS)
            or Option.BARE in self.options
            or self.name == EVERYTHING
            or self.repeat > GENTLE_BURST
            or self.size * self.repeat > GENTLE_LENGTH
            or any(each.is_disruptive for each in self.messages)
        )


_WORKLOADS = frozenset(list(Op)[list(Op).index(Op.NAMES) :])


@dataclass(frozen=True, kw_only=True)
class Script(BaseScript):
    steps: tuple[Step, ...] = ()
    ids: str = "plain"  # the style of the client ids
    words: tuple[str, ...] = ()  # what the ids of a, b, c and d end in
    dollar: bool = False  # whether the topics begin with `$`
    before: "tuple[Script, ...]" = ()

    @property
    def all_steps(self) -> list[Step]:
        return [*(step for each in self.before for step in each.all_steps), *self.steps]

    @property
    def is_disruptive(self) -> bool:
        return any(step.is_disruptive for step in self.all_steps)

    @property
    def workloads(self) -> tuple[str, ...]:
        return tuple(f"{step.op} {step.how}" for step in self.steps if step.is_workload)

    @property
    def may_store(self) -> bool:
        messages = (each for step in self.all_steps for each in step.messages)
        return any(each.timeout or each.life in (Life.LONG, Life.LONGEST) for each in messages)

    @property
    def needs_spawn(self) -> bool:
        return any(step.op in (Op.CLIENT_SLOTS, Op.JOIN, Op.DIAL) for step in self.all_steps)


_NESTED = {"steps": Step, "messages": Message, "before": Script}
_MEMBERS = {"cuts": 0, "words": "", "options": Option.BULK}  # a value of the right type


def defaults(record: Any) -> dict[str, Any]:
    return {each.name: each.default for each in fields(record) if each.default is not MISSING}


def to_json(record: Script | Step | Message) -> dict[str, Any]:
    """Only what differs from the defaults."""
    usual, plain = defaults(record), {}
    for name in (each.name for each in fields(record)):
        value = getattr(record, name)
        if name not in usual or value != usual[name]:
            plain[name] = [to_json(each) for each in value] if name in _NESTED else value
    return plain


def from_json(plain: Any) -> Script:
    """Raises ValueError for anything that `to_json` could not have written."""
    script: Script = _read(Script, plain)
    return script


def _read(kind: Any, plain: Any) -> Any:
    if not isinstance(plain, dict):
        raise ValueError(f"a {kind.__name__.lower()} must be an object")
    usual, values = {"op": Op.PING} | defaults(kind), {}
    for name, value in plain.items():
        if name not in {each.name for each in fields(kind)}:
            raise ValueError(f"a {kind.__name__.lower()} has no key {name!r}")
        values[name] = _read_value(name, value, usual[name])
    if kind is Step and "op" not in values:
        raise ValueError("a step needs an op")
    return kind(**values)


def _read_value(name: str, value: Any, usual: Any) -> Any:
    if isinstance(usual, StrEnum):
        return type(usual)(value)
    if isinstance(usual, tuple) and isinstance(value, list):
        if name in _NESTED:
            return tuple(_read(_NESTED[name], each) for each in value)
        return tuple(_read_value(name, each, _MEMBERS[name]) for each in value)
    if name == "data":
        bytes.fromhex(value)
    if isinstance(value, str) and _SURROGATE.search(value):
        raise ValueError(f"{name} cannot be {value!r}")
    if type(value) is not type(usual) or (type(value) is int and value < 0):
        raise ValueError(f"{name} cannot be {value!r}")
    return value
