"""A script: what the fuzzer does to a broker, as data that can be shrunk, stored and replayed.

Any step can be left out of a script. One that makes no sense when its turn comes is skipped.
"""

import re
from dataclasses import MISSING, dataclass, fields
from enum import StrEnum
from typing import Any

# Stands for the run's own first level inside damaged bytes. It is as long as that level.
PLACEHOLDER = "@" * 15
_NAME = re.compile(r"[^{\ud800-\udfff]*(\{[0-9]{1,6}\})?")


class Op(StrEnum):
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
    length: int = 0  # the Remaining Length to pad it to


@dataclass(frozen=True, kw_only=True)
class Step:
    op: Op
    who: str = "a"  # a neighbour's name begins with "n"
    name: str = "a"  # a filter or a topic; "{200}" stands for 200 letters
    number: int = 1  # a packet id, a keep-alive's index, a limit, or which of several candidates
    how: str = ""
    clean_start: bool = False
    messages: tuple[Message, ...] = ()
    repeat: int = 1
    data: str = ""  # hex
    # How the bytes travel.
    bulk: bool = False
    reorder: int = 0  # which permutation of the properties
    cuts: tuple[int, ...] = ()  # counted from the start of the last packet

    @property
    def is_neighbours(self) -> bool:
        return self.who.startswith("n")


@dataclass(frozen=True, kw_only=True)
class Script:
    steps: tuple[Step, ...] = ()
    ids: str = "plain"  # the style of the client ids
    dollar: bool = False  # whether the topics begin with `$`

    @property
    def is_disruptive(self) -> bool:
        return any(
            step.is_neighbours
            or step.op is Op.LIMIT
            or step.name == EVERYTHING
            or step.repeat > GENTLE_BURST
            or any(
                each.life is Life.LONGEST or each.length > GENTLE_LENGTH for each in step.messages
            )
            for step in self.steps
        )


EVERYTHING = "(bare #)"
GENTLE_BURST = 300
GENTLE_LENGTH = 1 << 17


def defaults(record: Any) -> dict[str, Any]:
    return {each.name: each.default for each in fields(record) if each.default is not MISSING}


def to_json(record: Script | Step | Message) -> dict[str, Any]:
    """Only what differs from the defaults."""
    usual, plain = defaults(record), {}
    for name in (each.name for each in fields(record)):
        value = getattr(record, name)
        if name not in usual or value != usual[name]:
            is_nested = name in ("steps", "messages")
            plain[name] = [to_json(each) for each in value] if is_nested else value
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
        inner = {"steps": Step, "messages": Message}.get(name)
        return tuple(_read(inner, each) if inner else _read_value(name, each, 0) for each in value)
    if name == "data":
        bytes.fromhex(value)
    if name in ("name", "topic") and not _NAME.fullmatch(value):
        raise ValueError(f"{name} cannot be {value!r}")
    if type(value) is not type(usual) or (type(value) is int and value < 0):
        raise ValueError(f"{name} cannot be {value!r}")
    return value
