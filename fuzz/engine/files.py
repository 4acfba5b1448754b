"""A finding's file, which holds enough to understand the fault and to replay it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tbus.common.errors import CannotDo
from tbus.common.textfile import read_lines
from tbus.common.version import VERSION
from tbus.conformance.reports.files import replacing
from tbus.conformance.reports.pcap import write_traces
from tbus.conformance.transport.trace import Event, EventKind

from .findings import Finding

R = TypeVar("R")

FORMAT = "tbus-fuzz finding"
FORMAT_VERSION = 2
_EXACT_BYTES = 2048  # of one event; the capture has the rest
_EVENTS = 200


def save_finding(finding: Finding[Any], out: Path, seed: int, **details: object) -> None:
    """Write its file and its capture. `details` are the keys that a protocol adds."""
    failure, play = finding.failure, finding.failure.play
    noun = finding.server_noun
    events = play.trace.events[: play.trace.verdict_at]
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "toolkit_version": VERSION,
        **({"rule": finding.rule} if finding.rule else {}),
        "check": failure.check,
        "expected": failure.expected,
        "observed": failure.observed,
        "story": play.story,
        noun: failure.server,
        "seed": seed,
        **({"flaky": finding.why_flaky} if finding.why_flaky else {}),
        **({f"{noun}_stderr": failure.stderr} if failure.stderr else {}),
        **details,
        **({"waived": sorted(play.waived)} if finding.rule else {}),
        "script": finding.script_json,
        "exchange": [_event(each, noun) for each in events[-_EVENTS:]],
    }
    folder = "flaky" if finding.why_flaky else "warnings" if finding.is_warning else "findings"
    finding.path = out / folder / f"{finding.name}.json"
    write_json(finding.path, document)
    try:
        write_traces([play.trace], out / f"{finding.name}.pcap")
    except OSError as error:
        raise CannotDo(f"cannot write into {out}: {error.strerror}") from None


def _event(event: Event, noun: str) -> str:
    rest = f"... ({len(event.data)} bytes)" if len(event.data) > _EXACT_BYTES else ""
    what = f"{noun}-closed" if event.what is EventKind.SERVER_CLOSED else event.what
    return f"{event.connection.name} {what} {event.data[:_EXACT_BYTES].hex()}{rest}".rstrip()


def write_json(path: Path, document: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(document, indent=1).encode() + b"\n")
    except OSError as error:
        raise CannotDo(f"cannot write {path}: {error.strerror}") from None


def load_finding(path: Path, read: Callable[[dict[str, Any]], R]) -> R:
    """What `read` makes of the file. If it trips over a bad value, the user gets one sentence."""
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
        return read(document)
    except KeyError as error:
        raise CannotDo(f"{path} is not a finding: it lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CannotDo(f"{path} is not a finding: {error}") from None
