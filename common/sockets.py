"""What the socket module lacks."""

import os
import socket
import stat
import sys
from contextlib import suppress

UNIX_PREFIX = "unix:"
_UNSENT = 0x894B  # Linux's SIOCOUTQNSD, which Python does not name
_KEEP_ALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5}


def tune(sock: socket.socket) -> None:
    """Small writes leave at once, and a machine that has gone silent is noticed in 15 s."""
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEP_ALIVE.keys() & vars(socket).keys():
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE[name])


def in_transit(sock: socket.socket, is_local: bool) -> int:
    """The bytes written that have not reached the peer's socket. Only Linux tells.

    On one machine, what has been sent has arrived, and its acknowledgement may take 40 ms more.
    """
    if sys.platform != "linux" or sock.family == socket.AF_UNIX:
        return 0
    import fcntl
    import termios

    count = fcntl.ioctl(sock.fileno(), _UNSENT if is_local else termios.TIOCOUTQ, bytes(4))
    return int.from_bytes(count, sys.byteorder)


def listen_on_path(path: str) -> socket.socket:
    """It replaces the socket of a dead process, and no other file. Raises OSError."""
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.stat(path).st_mode):
            probe.setblocking(False)
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)
    return socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
