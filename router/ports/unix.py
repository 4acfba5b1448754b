"""A Unix socket with one event a line. A source listens, and a destination connects.

With `acknowledge`, the receiver answers each line with a line, in order: `ok` once it is safe.
"""

import asyncio
import socket
from collections import deque
from functools import partial

from ..links import log
from ..port import Context, Event, Inlet, Link, Message, Port, Rejected, Role, Settings
from ._lines import line_of, path_of
from ._shared import InOrder, fail_all, finish

_LONGEST_LINE = 16 << 20


class UnixSettings(Settings, kw_only=True, frozen=True):
    acknowledge: bool = False


class UnixPort(Port):
    SETTINGS = UnixSettings
    settings: UnixSettings

    def __init__(self, settings: UnixSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._path = path_of(self)

    def confirms(self, role: Role) -> bool:
        return self.settings.acknowledge

    def feeds(self, source: Port) -> bool:
        return self.claim() == source.claim()

    def claim(self) -> object:
        return self._path.resolve()

    async def receive(self, inlet: Inlet) -> None:
        with socket.socket(socket.AF_UNIX) as probe:  # asyncio would take a live socket's place
            probe.setblocking(False)
            if probe.connect_ex(str(self._path)) == 0:
                raise OSError(f"another program listens on {self._path}")
        readers: set[asyncio.Task[None]] = set()

        def on_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            readers.add(task := asyncio.create_task(self._read(inlet, reader, writer)))
            task.add_done_callback(readers.discard)
            task.add_done_callback(lambda _: writer.close())

        server = await asyncio.start_unix_server(on_client, self._path, limit=_LONGEST_LINE)
        try:
            inlet.up()
            await asyncio.Future()
        finally:
            server.close()
            self._path.unlink(missing_ok=True)
            if readers and not self.settings.acknowledge:  # they hand over what they have read
                await asyncio.wait(readers, timeout=1)
            for task in readers:
                task.cancel()

    async def connect(self, link: Link) -> None:
        reader, self._writer = await asyncio.open_unix_connection(self._path)
        unanswered = self._unanswered = deque[asyncio.Future[None]]()
        try:
            link.up()
            async for line in reader:
                if unanswered:
                    answer = line.strip().decode(errors="replace")
                    refusal = None if answer == "ok" else Rejected(f"the peer says: {answer}")
                    finish(unanswered.popleft(), refusal)
        finally:
            self._writer.close()
            fail_all(unanswered)

    async def send(self, event: Event) -> None:
        line, writer, unanswered = line_of(self, event), self._writer, self._unanswered
        await writer.drain()
        if writer.is_closing():
            raise ConnectionError("the connection has ended")
        writer.write(line + b"\n")
        if self.settings.acknowledge:
            unanswered.append(answered := asyncio.get_running_loop().create_future())
            await answered

    async def _read(
        self, inlet: Inlet, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        acks, answers = InOrder(), asyncio.Semaphore(0)

        def answer() -> None:
            if not writer.is_closing():
                writer.write(b"ok\n")
            answers.release()

        count = 0
        try:
            async for line in reader:
                if body := line.rstrip(b"\r\n"):
                    await inlet.room()
                    if self.settings.acknowledge:
                        inlet.take(Message(body), acks.add(partial(answer)))
                        count += 1
                        await writer.drain()
                    else:
                        inlet.take(Message(body), None)
        except ValueError:
            log.warning(
                "%s: closing a client for a line of over %d bytes", self.name, _LONGEST_LINE
            )
        except OSError:
            return
        for _ in range(count):  # the client may have closed only its own direction
            await answers.acquire()
