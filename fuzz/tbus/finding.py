"""A finding's file: enough to understand the fault, and to replay it."""

import hashlib
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tbus.common.errors import CannotDo
from tbus.common.textfile import read_lines
from tbus.common.version import VERSION
from tbus.conformance.reports.files import replacing
from tbus.conformance.reports.pcap import write_traces
from tbus.conformance.transport.trace import Event
from tbus.spec import Dialect, format_dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tbus.spec.protocols.tbus.extensions import all_rules

from .oracle.session import SHOULDS
from .script import Script, from_json, to_json
from .trial import DIFFERENCE, Failure

FORMAT = "tbus-fuzz finding"
FORMAT_VERSION = 2
_EXACT_BYTES = 2048  # of one event; the capture has the rest
_EVENTS = 200


@dataclass(kw_only=True)
class Finding:
    rule: str
    failure: Failure
    found_after: float  # seconds into the campaign
    doubt: str = ""  # why it is only flaky
    is_warning: bool = False  # it breaks only a SHOULD, and does not change the exit code
    path: Path | None = None

    @property
    def name(self) -> str:
        script = json.dumps(to_json(self.failure.play.script))
        return f"{self.rule}-{self.failure.check}-{hashlib.sha256(script.encode()).hexdigest()[:8]}"

    def save(self, out: Path, dialect: Dialect, seed: int) -> None:
        failure, play = self.failure, self.failure.play
        events = play.trace.events[: play.trace.verdict_at]
        document = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "toolkit_version": VERSION,
            "rule": self.rule,
            "level": all_rules()[self.rule].level,
            "check": failure.check,
            "expected": failure.expected,
            "observed": failure.observed,
            "story": play.story,
            "broker": failure.broker,
            "seed": seed,
            **({"flaky": self.doubt} if self.doubt else {}),
            **({"broker_stderr": failure.stderr} if failure.stderr else {}),
            "dialect": format_dialect(dialect),
            "waived": sorted(play.waived),
            "script": to_json(play.script),
            "exchange": [_event(each) for each in events[-_EVENTS:]],
        }
        folder = "flaky" if self.doubt else "warnings" if self.is_warning else "findings"
        self.path = out / folder / f"{self.name}.json"
        write_json(self.path, document)
        try:
            write_traces([play.trace], out / f"{self.name}.pcap")
        except OSError as error:
            raise CannotDo(f"cannot write into {out}: {error.strerror}") from None


def _event(event: Event) -> str:
    rest = f"... ({len(event.data)} bytes)" if len(event.data) > _EXACT_BYTES else ""
    return f"{event.connection.name} {event.what} {event.data[:_EXACT_BYTES].hex()}{rest}".rstrip()


def write_json(path: Path, document: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(document, indent=1).encode() + b"\n")
    except OSError as error:
        raise CannotDo(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True)
class Stored:
    script: Script
    dialect: Dialect
    rule: str
    is_difference: bool
    waived: frozenset[str]


def load(path: Path) -> Stored:
    try:
        text = "\n".join(read_lines(path))
    except ValueError as error:
        raise CannotDo(str(error)) from None
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        if document["format_version"] not in range(1, FORMAT_VERSION + 1):
            version = document["format_version"]
            raise CannotDo(f"{path} has format version {version!r}, which needs a later release")
        dialect = dialect_from(tomllib.loads(document["dialect"]))
        script = from_json(document["script"])
        is_difference = document["check"] == DIFFERENCE
        # Version 1 knew of no SHOULD rule but in a difference.
        waived = frozenset(map(str, document.get("waived", SHOULDS)))
        return Stored(script, dialect, str(document["rule"]), is_difference, waived)
    except KeyError as error:
        raise CannotDo(f"{path} is not a finding: it lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CannotDo(f"{path} is not a finding: {error}") from None
