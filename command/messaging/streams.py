"""Standard input and output.

Both bypass Python's shared buffers. A thread that waits in one of those holds its lock, and would
make the interpreter abort when it exits.
"""

import codecs
import json
import os
import re
import select
import sys
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from tbus.common.errors import CannotDo
from tbus.common.text import printable

_LONGEST_PAYLOAD = 1 << 28  # no packet is longer
_UTF16_TEXT = re.compile(rb"\xff\xfe[ -~]\0([\r -~]\0|\n)|\xfe\xff\0[ -~]\0[\n\r -~]")


def complain(program: str, problem: object) -> None:
    if sys.stderr:
        text = printable(str(problem)).rstrip(".")
        print(f"{program}: {text}{'' if text.endswith('?') else '.'}", file=sys.stderr)


def _stdin() -> BinaryIO:
    if sys.stdin is None:
        raise CannotDo("cannot read standard input: it is closed")
    return open(sys.stdin.fileno(), "rb", closefd=False)


def _bounded(data: bytes) -> bytes:
    if len(data) >= _LONGEST_PAYLOAD:
        raise CannotDo(
            f"a payload on stdin has {_LONGEST_PAYLOAD} bytes or more, which is too many"
        )
    return data


def read_all() -> bytes:
    with _stdin() as stdin:
        return _bounded(stdin.read(_LONGEST_PAYLOAD))


def read_lines(*, is_raw: bool) -> Iterator[bytes]:
    """Each line as soon as it is whole, without its end."""
    with _stdin() as stdin:
        for number, line in enumerate(iter(partial(stdin.readline, _LONGEST_PAYLOAD), b"")):
            if not (number or is_raw):
                if _UTF16_TEXT.match(line):
                    raise CannotDo("stdin is UTF-16 text: convert it to UTF-8, or add --raw")
                line = line.removeprefix(codecs.BOM_UTF8)
            is_crlf = line.endswith(b"\r\n") and not is_raw
            yield _bounded(line).removesuffix(b"\r\n" if is_crlf else b"\n")


def shown(payload: bytes) -> str:
    return printable(payload.decode(errors="backslashreplace"))


class Output:
    def __init__(self) -> None:
        if sys.stdout is None:
            raise CannotDo("cannot write to standard output: it is closed")
        self._descriptor, self._is_terminal = sys.stdout.fileno(), sys.stdout.isatty()

    def line(self, text: str) -> None:
        self._write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))

    def payload(self, payload: bytes, end: bytes) -> None:
        """The exact bytes, except to a terminal, which would obey their escapes."""
        if self._is_terminal:
            self.line("\n".join(map(shown, payload.removesuffix(b"\n").split(b"\n"))))
        else:
            self._write(payload + end)

    def record(self, topic: str, payload: bytes, **more: object) -> None:
        try:
            text = payload.decode()
        except UnicodeDecodeError:
            text = None
        self.line(json.dumps({"topic": topic, "payload": payload.hex(), "text": text, **more}))

    def check_reader(self) -> None:
        """Notice that a pipe's reader has left, before another message is taken for it."""
        if sys.platform != "win32":
            poll = select.poll()
            poll.register(self._descriptor, 0)
            if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0)):
                raise BrokenPipeError

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CannotDo(f"cannot write to standard output: {error.strerror}") from None
