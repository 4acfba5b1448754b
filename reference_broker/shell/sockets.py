"""How many bytes the kernel holds for a socket. Where the system does not say, this is 0."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator

_SO_NWRITE = 0x1024  # macOS
_READ_SIZE = 256 * 1024

if sys.platform == "win32":

    def unacknowledged(sock: socket.socket) -> int:
        return 0

    def unread(sock: socket.socket) -> int:
        return 0

else:
    import fcntl
    import termios

    def unacknowledged(sock: socket.socket) -> int:
        if sys.platform == "darwin":
            with contextlib.suppress(OSError):
                return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
        return _ask(sock, termios.TIOCOUTQ)

    def unread(sock: socket.socket) -> int:
        return _ask(sock, termios.FIONREAD)

    def _ask(sock: socket.socket, question: int) -> int:
        try:
            return int.from_bytes(fcntl.ioctl(sock.fileno(), question, bytes(4)), sys.byteorder)
        except (OSError, ValueError):
            return 0


def remains(sock: socket.socket) -> Iterator[bytes]:
    """What arrived on a broken connection, and was not read."""
    with contextlib.suppress(OSError):
        while unread(sock) and (data := os.read(sock.fileno(), _READ_SIZE)):
            yield data
