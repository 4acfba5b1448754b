"""The thread that owns the socket: it dials, reads, writes and keeps the session's time."""

import contextlib
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from time import monotonic

from ._address import Address
from ._connection import State
from ._errors import Disconnected
from ._progress import Gauge
from ._session import Session
from .wire import CLIENT_REPLY_SECONDS

_READ_BYTES = 64 << 10  # a larger buffer would be mapped and unmapped at each read
_SO_NWRITE = 0x1024
_LONGEST_SLEEP_SECONDS = 3600.0
# Unlike epoll, these need no descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _dial(address: Address) -> tuple[socket.socket, str]:
    """The socket, and the IP address at its other end."""
    link = socket.create_connection(address, CLIENT_REPLY_SECONDS)
    try:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setblocking(False)
        return link, link.getpeername()[0]
    except OSError:
        link.close()
        raise


def _kernel_queues(link: socket.socket) -> tuple[int, int]:
    """The bytes that are unacknowledged, and those that are unread; 0 where it is not told."""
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


class Pump:
    """Serves a session from `start` until it is closed. Callers hold the lock of `changed`."""

    def __init__(
        self, session: Session, changed: threading.Condition, on_turn: Callable[[], None]
    ) -> None:
        self._session = session
        self._changed = changed
        self._on_turn = on_turn
        self._is_tls = session.options.tls is not None
        self._socket: socket.socket | None = None
        # The bytes being written, and how many each `send` of them took.
        self._writing: tuple[bytes, list[int]] = (b"", [])
        self._written = 0  # before those
        self._asleep_until = 0.0  # 0 while the thread is awake, or about to be
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self.is_finished = False
        self.thread = threading.Thread(target=self._run, name="tbus-io", daemon=True)

    def sockets(self) -> list[socket.socket]:
        return [self._bell, self._bell_push, *filter(None, [self._socket])]

    def wake(self) -> None:
        if self._asleep_until:
            with contextlib.suppress(BlockingIOError):
                self._bell_push.send(b"!")
            self._asleep_until = 0.0

    def flush(self) -> None:
        """Write from the caller's thread, which saves waking ours."""
        if self._is_tls and threading.current_thread() is threading.main_thread():
            return self.wake()  # Ctrl-C could lose a record, and all later ones would be refused
        try:
            is_written = self._session.state is State.OPEN and self._write()
        except OSError:
            is_written = False  # our thread meets the error too, after the broker's last words
        if not is_written or self._session.next_deadline() < self._asleep_until:
            self.wake()

    def _write(self) -> bool:
        """Whether the socket took all there is."""
        while self._socket:
            data, counts = self._writing
            sent = sum(counts)
            if sent == len(data):
                self._written += sent
                data, counts = self._writing = self._session.data_to_send(monotonic()), []
                if not data:
                    return True
                sent = 0
            try:
                # Ctrl-C cannot come between the send and its record, as it could with `append`.
                counts.extend(map(self._socket.send, [memoryview(data)[sent:]]))
            except BlockingIOError:
                break
        return False

    def _measure(self) -> Gauge:
        unacknowledged, unread = _kernel_queues(self._socket) if self._socket else (0, 0)
        data, counts = self._writing
        sent = sum(counts)
        backlog = unacknowledged + len(data) - sent
        return Gauge(self._written + sent - unacknowledged, backlog, unread)

    def _run(self) -> None:
        session = self._session
        try:
            while session.state is not State.CLOSED:
                if monotonic() < session.route.dial_at:
                    self._pause()
                elif link := self._connect():
                    with link:
                        self._serve(link)
        finally:
            with self._changed:
                if session.state is not State.CLOSED:
                    session.close(Disconnected("the client's I/O thread failed"))
                self._asleep_until, self._socket, self.is_finished = 0.0, None, True
                self._bell.close()
                self._bell_push.close()
                self._on_turn()

    def _pause(self) -> None:
        session = self._session
        with self._changed:
            session.tick(monotonic())
            self._on_turn()
            if session.state is State.CLOSED:
                return
            until = self._asleep_until = min(session.next_deadline(), session.route.dial_at)
        with _Selector() as selector:
            selector.register(self._bell, selectors.EVENT_READ)
            self._sleep(selector, until)

    def _connect(self) -> socket.socket | None:
        session = self._session
        try:
            link, peer = _dial(session.route.address)
        except (OSError, ValueError) as error:  # ValueError: a host name that has no encoding
            with self._changed:
                session.socket_failed(error, monotonic())
            return None
        with self._changed:
            if session.state is State.DIALING:
                self._socket, self._writing = link, (b"", [])
                session.socket_opened(monotonic(), peer, self._measure)
        return link

    def _serve(self, link: socket.socket) -> None:
        session = self._session
        watched = ready = 0
        with _Selector() as selector:
            selector.register(self._bell, selectors.EVENT_READ)
            while True:
                with self._changed:
                    self._asleep_until = 0.0
                    wanted = self._turn(link, ready)
                    self._on_turn()
                    if not session.needs_socket:
                        self._socket = None
                        return
                    until = self._asleep_until = session.next_deadline()
                if wanted != watched:
                    if watched:
                        selector.unregister(link)
                    if wanted:
                        selector.register(link, wanted)
                    watched = wanted
                ready = self._sleep(selector, until)

    def _turn(self, link: socket.socket, ready: int) -> int:
        """Do what can be done now, and say which of the socket's events to wait for."""
        session = self._session
        # After a pause of this process, what has come meanwhile counts before any deadline.
        is_late = session.is_reading and monotonic() >= session.next_deadline()
        if ready & selectors.EVENT_READ or (is_late and session.needs_socket):
            self._read(link)
        now = monotonic()
        session.tick(now)
        is_written = True
        try:
            was_closing = session.state is State.CLOSING
            is_written = not session.needs_socket or self._write()
            if was_closing and session.state is State.LINGERING:
                link.shutdown(socket.SHUT_WR)
        except OSError as error:
            while session.needs_socket and self._read(link):
                pass  # the broker may have said why
            if session.needs_socket:
                session.socket_failed(error, now)
        is_reading = session.wants_data()
        session.set_reading(is_reading, now)
        return selectors.EVENT_READ * is_reading | selectors.EVENT_WRITE * (not is_written)

    def _read(self, link: socket.socket) -> bool:
        try:
            data = link.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            self._session.socket_failed(error, monotonic())
            return False
        if data:
            self._session.receive(data, monotonic())
        else:
            self._session.socket_failed(None, monotonic())
        return bool(data)

    def _sleep(self, selector: selectors.BaseSelector, until: float) -> int:
        ready = 0
        for key, events in selector.select(min(until - monotonic(), _LONGEST_SLEEP_SECONDS)):
            if key.fileobj is self._bell:
                self._bell.recv(4096)
            else:
                ready = events
        return ready
