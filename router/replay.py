"""Sending the letters of a dead-letter file again.

The file is left alone until the end, and then replaced in one step by the lines that remain and
those that a router has added meanwhile. A replay that is killed therefore only sends some twice.
"""

import asyncio
import fcntl
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tbus.common.errors import CannotDo

from . import journal
from .config import Config
from .dead_letters import DeadLetter
from .links import Destination
from .port import Rejected
from .routes import destinations, matching

_BATCH_BYTES = 256 << 10
_LONGEST_WAIT_SECONDS = 15.0  # in which a destination confirms nothing


class _Sender:
    def __init__(self, config: Config) -> None:
        self.sent = 0
        self.kept: Counter[str] = Counter()  # by reason
        self._config = config
        self._opened: dict[str, Destination] = {}
        self._confirmed: Counter[str] = Counter()
        self._given_up: set[str] = set()

    async def is_sent(self, line: bytes) -> bool:
        try:
            await self._send(line)
        except Rejected as error:
            self.kept[str(error)] += 1
            return False
        self.sent += 1
        return True

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._opened.values()))

    async def _send(self, line: bytes) -> None:
        try:
            letter = DeadLetter.from_line(line)
        except ValueError:
            raise Rejected("torn, or no dead letter that this release can read") from None
        if letter.is_garbled:
            raise Rejected("a header is not UTF-8")
        ports = self._config.ports
        if letter.source not in ports:
            raise Rejected(f"the port {letter.source} is gone")
        try:
            event = ports[letter.source].decode(letter.message)
        except ValueError as error:
            raise Rejected(f"not a CloudEvent: {error}") from None
        if letter.to in self._config.in_role("destination"):
            names = [letter.to]
        elif not (names := destinations(matching(self._config.routes, letter.source, event))):
            raise Rejected("no route matches")
        for name in names:
            to = self._destination(name)
            try:
                await self._while_it_confirms(
                    to, asyncio.create_task(to.deliver(event, lambda: None))
                )
            except Rejected as error:
                raise Rejected(f"{name}: {to.port.explain(error)}") from None

    def _destination(self, name: str) -> Destination:
        if name not in self._opened:
            self._opened[name] = Destination(self._config.ports[name], lambda: None)
            self._opened[name].open()
        return self._opened[name]

    async def _while_it_confirms(self, to: Destination, delivery: asyncio.Task[None]) -> None:
        name, seconds = to.port.name, min(self._config.limits.max_age, _LONGEST_WAIT_SECONDS)
        while name not in self._given_up:
            before = self._confirmed[name]
            await asyncio.wait([delivery], timeout=seconds)
            if delivery.done():
                self._confirmed[name] += 1
                return delivery.result()
            if self._confirmed[name] == before:
                if to.is_connected:  # it may yet take other events
                    break
                self._given_up.add(name)
        delivery.cancel()
        raise Rejected(to.fault or "not confirmed in time")


async def replay(config: Config, path: Path) -> tuple[int, Counter[str]]:
    """How many letters were sent, and why the others stay in the file."""
    sender, path = _Sender(config), path.resolve()
    try:
        with path.open("rb") as old, tempfile.TemporaryFile(dir=path.parent) as kept:
            for lines in _batches(old):
                results = await asyncio.gather(*map(sender.is_sent, lines))
                kept.writelines(line for line, sent in zip(lines, results, strict=True) if not sent)
            if sender.sent:
                _rewrite(path, old, kept)
    except OSError as error:
        raise CannotDo(f"cannot replay {path}: {error.strerror}") from None
    finally:
        await sender.close()
    return sender.sent, sender.kept


def _batches(file: BinaryIO) -> Iterator[list[bytes]]:
    """The lines that the file has now. It is read no further than their end."""
    fcntl.flock(file, fcntl.LOCK_SH)  # no append is half done
    size = os.fstat(file.fileno()).st_size
    fcntl.flock(file, fcntl.LOCK_UN)
    while batch := file.read(min(size - file.tell(), _BATCH_BYTES)):
        batch += file.readline(size - file.tell())
        yield [line + b"\n" for line in batch.splitlines() if line.strip()]


def _rewrite(path: Path, old: BinaryIO, kept: BinaryIO) -> None:
    with journal.locked(path) as current:
        status = os.fstat(current.fileno())
        if not os.path.samestat(status, os.fstat(old.fileno())):
            raise CannotDo(f"{path} was replaced during the replay, and is left as it is")
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name, delete=False) as new:
            os.fchmod(new.fileno(), status.st_mode)
            if os.geteuid() == 0:  # or the router could no longer write to it
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            kept.seek(0)
            shutil.copyfileobj(kept, new)
            current.seek(old.tell())
            shutil.copyfileobj(current, new)
            new.flush()
            os.fsync(new.fileno())
        os.replace(new.name, path)
        journal.sync_folder(path)
