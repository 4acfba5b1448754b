"""The thread that owns the socket: it dials, reads, writes and runs the core's timers."""

import contextlib
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from tbus.codec.wire import CLIENT_REPLY_SECONDS, Connack
from tbus.common.sockets import connect

from ..core.client import ClientCore
from ..core.connection import State
from ..core.progress import SocketCounters
from ..errors import Disconnected

if TYPE_CHECKING:
    from .shared_memory import SharedMemory

_READ_BYTES = 64 << 10  # a larger buffer would be mapped and unmapped at each read
_SO_NWRITE = 0x1024
_LONGEST_SLEEP_SECONDS = 3600.0
# Unlike epoll, these need no descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _kernel_queues(link: socket.socket) -> tuple[int, int]:
    """The bytes that are unacknowledged, and those that are unread; 0 where that is not known."""
    if sys.platform == "win32":
        return 0, 0
    import fcntl
    import termios

    def ask(request: int) -> int:
        return int.from_bytes(fcntl.ioctl(link, request, bytes(4)), sys.byteorder)

    try:
        if sys.platform == "darwin":
            return link.getsockopt(socket.SOL_SOCKET, _SO_NWRITE), ask(termios.FIONREAD)
        return ask(termios.TIOCOUTQ), ask(termios.FIONREAD)
    except OSError:
        return 0, 0


class IoThread:
    """Serves a core from `start` until it is closed. Callers hold the lock of `changed`."""

    def __init__(
        self, core: ClientCore, changed: threading.Condition, on_turn: Callable[[], None]
    ) -> None:
        self._core = core
        self._changed = changed
        self._on_turn = on_turn
        self._is_tls = core.options.tls is not None
        self._socket: socket.socket | None = None
        self._memory: SharedMemory | None = None
        # The bytes being written, and how many each `send` of them took.
        self._writing: tuple[bytes, list[int]] = (b"", [])
        self._written = 0  # before those
        self._asleep_until = 0.0  # 0 while the thread is awake, or about to be
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self.is_finished = False
        self.thread = threading.Thread(target=self._run, name="tbus-io", daemon=True)

    def sockets(self) -> list[socket.socket]:
        links = self._socket, self._memory.socket if self._memory else None
        return [self._wakeup_reader, self._wakeup_writer, *filter(None, links)]

    def wake(self) -> None:
        if self._asleep_until:
            with contextlib.suppress(BlockingIOError):
                self._wakeup_writer.send(b"!")
            self._asleep_until = 0.0

    def flush(self) -> None:
        """Write from the caller's thread, which saves waking ours."""
        if self._is_tls and threading.current_thread() is threading.main_thread():
            return self.wake()  # Ctrl-C could lose a record, and all later ones would be refused
        try:
            is_written = self._core.state is State.OPEN and self._write()
        except OSError:
            # Our thread meets the error too, after reading what the broker last sent.
            is_written = False
        if not is_written or self._core.next_deadline() < self._asleep_until:
            self.wake()

    def _write(self) -> bool:
        """Whether the socket took all there is."""
        while self._socket:
            data, counts = self._writing
            sent = sum(counts)
            if sent == len(data):
                self._written += sent
                data, counts = self._writing = self._core.data_to_send(monotonic()), []
                if not data:
                    return True
                sent = 0
            try:
                if type(data) is not bytes and self._memory:
                    parcel: Any = data
                    data, counts = self._writing = self._memory.pass_on(parcel), []
                    self._written += len(parcel) - len(data)
                # Ctrl-C cannot come between the send and its record, as it could with `append`.
                counts.extend(map(self._socket.send, [memoryview(data)[sent:]]))
            except BlockingIOError:
                break
        return False

    def _measure(self) -> SocketCounters:
        unacknowledged, unread = _kernel_queues(self._socket) if self._socket else (0, 0)
        data, counts = self._writing
        sent = sum(counts)
        backlog = unacknowledged + len(data) - sent
        return SocketCounters(self._written + sent - unacknowledged, backlog, unread)

    def _run(self) -> None:
        core = self._core
        try:
            while core.state is not State.CLOSED:
                self._pause()  # also between two brokers of a round, so that the timers run
                is_due = core.state is State.DIALING and monotonic() >= core.dial_plan.dial_at
                if is_due and (link := self._connect()):
                    try:
                        self._serve(link)
                    finally:
                        self._close(link)
        finally:
            with self._changed:
                if core.state is not State.CLOSED:
                    core.close(Disconnected("the client's I/O thread failed"))
                self._asleep_until, self._socket, self.is_finished = 0.0, None, True
                self._wakeup_reader.close()
                self._wakeup_writer.close()
                self._on_turn()

    def _pause(self) -> None:
        core = self._core
        with self._changed:
            core.tick(monotonic())
            self._on_turn()
            if core.state is State.CLOSED:
                return
            until = self._asleep_until = min(core.next_deadline(), core.dial_plan.dial_at)
        with _Selector() as selector:
            selector.register(self._wakeup_reader, selectors.EVENT_READ)
            self._sleep(selector, until)

    def _connect(self) -> socket.socket | None:
        core = self._core
        try:
            link, peer = connect(core.dial_plan.address, CLIENT_REPLY_SECONDS)
        except (OSError, ValueError) as error:  # ValueError: a host name that has no encoding
            with self._changed:
                core.socket_failed(error, monotonic())
            return None
        with self._changed:
            if core.state is State.DIALING:
                self._socket, self._writing = link, (b"", [])
                core.on_connack = partial(self._share_memory, link)
                core.socket_opened(monotonic(), peer, self._measure)
        return link

    def _share_memory(self, link: socket.socket, connack: Connack) -> bytes:
        core, options = self._core, self._core.options
        is_wanted = options.shared_memory and "local" in options.wire_format.extensions
        is_possible = sys.platform == "linux" and not (self._is_tls or options.has_session)
        if is_wanted and is_possible and connack.reason_string:
            from .shared_memory import SharedMemory  # late, so that a plain client starts sooner

            dialed = core.dial_plan.address.host
            core.side = self._memory = SharedMemory.accept(connack, link, dialed, core.codec)
        return self._memory.greeting if self._memory else b""

    def _close(self, link: socket.socket) -> None:
        with self._changed:
            memory, self._memory, self._socket = self._memory, None, None
            self._writing = b"", []
        link.close()
        if memory:
            memory.socket.close()

    def _serve(self, link: socket.socket) -> None:
        core = self._core
        watched = ready = 0
        with _Selector() as selector:
            selector.register(self._wakeup_reader, selectors.EVENT_READ)
            while True:
                with self._changed:
                    self._asleep_until = 0.0
                    wanted = self._turn(link, ready)
                    self._on_turn()
                    if not core.needs_socket:
                        self._socket = None
                        return
                    until = self._asleep_until = core.next_deadline()
                    full = self._memory.socket if self._memory and self._memory.waiting else None
                if full:  # it is the channel that needs room, and not the link
                    wanted &= ~selectors.EVENT_WRITE
                    selector.register(full, selectors.EVENT_WRITE)
                if wanted != watched:
                    if watched:
                        selector.unregister(link)
                    if wanted:
                        selector.register(link, wanted)
                    watched = wanted
                ready = self._sleep(selector, until)
                if full:
                    selector.unregister(full)

    def _turn(self, link: socket.socket, ready: int) -> int:
        """Do what can be done now, and say which of the socket's events to wait for."""
        core = self._core
        # After a pause of this process, what has come meanwhile counts before any deadline.
        is_late = core.is_reading and monotonic() >= core.next_deadline()
        if ready & selectors.EVENT_READ or (is_late and core.needs_socket):
            self._read(link)
        now = monotonic()
        core.tick(now)
        is_written = True
        try:
            was_closing = core.state is State.CLOSING
            is_written = not core.needs_socket or self._write()
            if was_closing and core.state is State.LINGERING:
                link.shutdown(socket.SHUT_WR)
        except OSError as error:
            while core.needs_socket and self._read(link):
                pass  # the broker may have said why
            if core.needs_socket:
                core.socket_failed(error, now)
        is_reading = core.wants_data()
        core.set_reading(is_reading, now)
        return selectors.EVENT_READ * is_reading | selectors.EVENT_WRITE * (not is_written)

    def _read(self, link: socket.socket) -> bool:
        try:
            data = link.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            self._core.socket_failed(error, monotonic())
            return False
        if data:
            self._core.receive(data, monotonic())
        else:
            self._core.socket_failed(None, monotonic())
        return bool(data)

    def _sleep(self, selector: selectors.BaseSelector, until: float) -> int:
        ready = 0
        for key, events in selector.select(min(until - monotonic(), _LONGEST_SLEEP_SECONDS)):
            if key.fileobj is self._wakeup_reader:
                self._wakeup_reader.recv(4096)
            else:
                ready |= events
        return ready
