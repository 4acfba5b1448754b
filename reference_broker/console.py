"""Log events as lines on standard output, which can never stall or end the broker."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from .core.log import Level

_LONGEST_TEXT = 200
_MOST_WAITING_LINES = 20_000
_CLOSING_SECONDS = 1.0


def format_event(when: float, level: Level, event: str, fields: Mapping[str, object]) -> str:
    stamp = datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds")
    pairs = (f" {name}={_show(value)}" for name, value in fields.items() if value is not None)
    return f"{stamp.removesuffix('+00:00')}Z {level.name:5} {event}{''.join(pairs)}\n"


def _show(value: object) -> str:
    """Text is quoted, escaped and cut, since most of it is chosen by peers."""
    if not isinstance(value, str):
        return str(value).lower()
    text = value[:_LONGEST_TEXT].replace("\\", "\\\\").replace('"', '\\"')
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return f'"{text}"...' if len(value) > _LONGEST_TEXT else f'"{text}"'


class Console:
    """A log sink. A thread does the writing, and lines that it cannot keep up with are counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._writer.start()

    def __call__(self, level: Level, event: str, fields: Mapping[str, object]) -> None:
        if self._lines.qsize() >= _MOST_WAITING_LINES:
            self._dropped += 1
            return
        now = time.time()
        if self._dropped:
            count, self._dropped = self._dropped, 0
            self._lines.put(format_event(now, Level.WARN, "log lines dropped", {"count": count}))
        self._lines.put(format_event(now, level, event, fields))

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
