"""What a finding's file holds for any protocol. It is enough to replay it without the schema."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tbus.spec.protocol import Protocol

from ..engine.files import load_finding, save_finding
from ..engine.findings import Finding
from ..engine.outcome import HANG
from .describing import describe
from .script import Script, from_json, to_json
from .server import Server, Sign

_LARGEST_GENTLE_PACKET = 1 << 13


@dataclass(frozen=True)
class Stored:
    title: str
    port: int
    script: Script
    probes: tuple[Script, ...]
    sign: Sign
    is_hang: bool
    is_disruptive: bool
    adapter: str


def save(
    finding: Finding[Script], out: Path, seed: int, protocol: Protocol, server: Server, adapter: str
) -> None:
    steps = (step for each in finding.failure.play.script.connections for step in each.steps)
    is_large = any(len(step.data) > _LARGEST_GENTLE_PACKET for step in steps)
    save_finding(
        finding,
        out,
        seed,
        protocol=protocol.title,
        port=protocol.port,
        disruptive=server.disruptive and is_large,
        sign_of_life=server.sign,
        probes=[to_json(each, describe) for each in server.probes],
        **({"adapter": adapter} if adapter else {}),
    )


def load(path: Path) -> Stored | None:
    """None for a finding that names no protocol, and so belongs to the default one."""
    return load_finding(path, lambda found: _read(found) if "protocol" in found else None)


def _read(document: dict[str, Any]) -> Stored:
    if document["port"] not in range(1, 1 << 16):
        raise ValueError("its port must be a number from 1 to 65535")
    return Stored(
        title=str(document["protocol"]),
        port=int(document["port"]),
        script=from_json(document["script"]),
        probes=tuple(map(from_json, document["probes"])),
        sign=Sign(document["sign_of_life"]),
        is_hang=document["check"] == HANG,
        is_disruptive=bool(document["disruptive"]),
        adapter=str(document.get("adapter", "")),
    )
