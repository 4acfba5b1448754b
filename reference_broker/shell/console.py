"""Log events as lines on standard output, which can never stall or end the broker."""

import contextlib
import json
import math
import os
import queue
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from tbus.common.text import printable

from ..core.log import Level

_LONGEST_TEXT = 200
_MAX_WAITING_LINES = 20_000
_CLOSING_SECONDS = 1.0


def format_event(when: float, level: Level, event: str, fields: Mapping[str, object]) -> str:
    pairs = (f" {name}={_show(value)}" for name, value in fields.items() if value is not None)
    return f"{_stamp(when)} {level.name:5} {event}{''.join(pairs)}\n"


def format_json_event(when: float, level: Level, event: str, fields: Mapping[str, object]) -> str:
    record: dict[str, object] = {"time": _stamp(when), "level": level.name, "event": event}
    for name, value in fields.items():
        if value is not None:
            record[f"{name}_" if name in record else name] = _as_json_value(value)
    return json.dumps(record, separators=(",", ":")) + "\n"


def _stamp(when: float) -> str:
    stamp = datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds")
    return stamp.removesuffix("+00:00") + "Z"


def _as_json_value(value: object) -> object:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = str(value)
    return text[:_LONGEST_TEXT] + "..." if len(text) > _LONGEST_TEXT else text


def _show(value: object) -> str:
    """Text is quoted, escaped and cut, since most of it is chosen by peers."""
    if not isinstance(value, str):
        return str(value).lower()
    text = printable(value[:_LONGEST_TEXT].replace("\\", "\\\\").replace('"', '\\"'))
    return f'"{text}"...' if len(value) > _LONGEST_TEXT else f'"{text}"'


class Console:
    """A log sink. A thread does the writing, and lines that it cannot keep up with are counted."""

    def __init__(self, descriptor: int, as_json: bool = False) -> None:
        self._descriptor = descriptor
        self._format = format_json_event if as_json else format_event
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._writer.start()

    def __call__(self, level: Level, event: str, fields: Mapping[str, object]) -> None:
        if self._lines.qsize() >= _MAX_WAITING_LINES:
            self._dropped += 1
            return
        now = time.time()
        if self._dropped:
            count, self._dropped = self._dropped, 0
            self._lines.put(self._format(now, Level.WARN, "log lines dropped", {"count": count}))
        self._lines.put(self._format(now, level, event, fields))

    def close(self) -> None:
        self._lines.put("")
        self._writer.join(_CLOSING_SECONDS)

    def _write_lines(self) -> None:
        while True:
            lines = [self._lines.get()]
            lines += [self._lines.get() for _ in range(self._lines.qsize())]
            data = memoryview("".join(lines).encode())
            with contextlib.suppress(OSError):  # nobody is reading
                while data:
                    data = data[os.write(self._descriptor, data) :]
            if "" in lines:
                return
