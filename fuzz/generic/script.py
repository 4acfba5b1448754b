"""A script for any protocol: the packets of one connection, and how that ends."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tbus.spec.protocol import Protocol

from ..engine.script import BaseScript


class Ending(StrEnum):
    HALF_CLOSE = "half-close"  # and read until the server closes too
    CLOSE = "close"
    RESET = "reset"


@dataclass(frozen=True)
class Step:
    data: bytes
    variant: Protocol | None = field(default=None, compare=False)  # None if read from a file
    piece_size: int = 0  # if it is split
    is_pipelined: bool = False  # in one write with the step before it
    damage: str = ""
    original: bytes = b""  # before the damage
    text: str = ""  # its description, if it was read from a file
    # For an adapter that plays several connections at once:
    connection: str = ""  # its name
    ending: Ending | None = None  # of that connection, in place of any data


@dataclass(frozen=True, kw_only=True)
class Script(BaseScript):
    steps: tuple[Step, ...] = ()
    before: tuple["Script", ...] = ()
    ending: Ending = Ending.HALF_CLOSE

    @property
    def connections(self) -> tuple["Script", ...]:
        return (*self.before, self)


def to_json(script: Script, describe: Callable[[Step], str] | None = None) -> dict[str, Any]:
    steps = [
        {
            **({"packet": describe(step)} if describe else {}),
            "hex": step.data.hex(),
            **({"piece_size": step.piece_size} if step.piece_size else {}),
            **({"pipelined": True} if step.is_pipelined else {}),
            **({"connection": step.connection} if step.connection else {}),
            **({"ending": step.ending} if step.ending else {}),
        }
        for step in script.steps
    ]
    before = {"before": [to_json(each, describe) for each in script.before]}
    return {**(before if script.before else {}), "steps": steps, "ending": script.ending}


def from_json(document: dict[str, Any]) -> Script:
    return Script(
        before=tuple(map(from_json, document.get("before", ()))),
        steps=tuple(map(_step_from_json, document["steps"])),
        ending=Ending(document["ending"]),
    )


def _step_from_json(step: dict[str, Any]) -> Step:
    piece_size = step.get("piece_size", 0)
    if not isinstance(piece_size, int) or piece_size < 0:
        raise ValueError(f"piece_size must be a number of bytes, not {piece_size!r}")
    return Step(
        bytes.fromhex(step["hex"]),
        piece_size=piece_size,
        is_pipelined=bool(step.get("pipelined")),
        text=str(step.get("packet", step["hex"])),
        connection=str(step.get("connection", "")),
        ending=Ending(step["ending"]) if "ending" in step else None,
    )
