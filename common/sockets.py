"""What the socket module lacks."""

import errno
import os
import socket
import stat
import struct
import sys
from contextlib import suppress

from .address import Address

UNIX_PREFIX = "unix:"
THIS_MACHINE = "127.0.0.1"  # stands for the IP address that a Unix socket lacks
_LONGEST_PATH = 107 if sys.platform == "linux" else 103
_UCRED = struct.Struct("iII")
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


def connect(address: Address, timeout: float) -> tuple[socket.socket, str]:
    """A socket that does not block or delay, and the IP address at its other end."""
    if address.is_unix:
        sock = socket.socket(socket.AF_UNIX)
    else:
        sock = socket.create_connection(address, timeout)
    try:
        if address.is_unix:
            sock.settimeout(timeout)
            sock.connect(address.host)
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        return sock, THIS_MACHINE if address.is_unix else sock.getpeername()[0]
    except OSError:
        sock.close()
        raise


def credentials(sock: socket.socket) -> tuple[int, int]:
    """The process and the user at the other end of a Unix socket. Linux only."""
    pid, uid, _ = _UCRED.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
    return pid, uid


def check_path(path: str) -> None:
    if (size := len(os.fsencode(path))) > _LONGEST_PATH:
        raise OSError(f"a socket's path may have {_LONGEST_PATH} bytes, and this has {size}")


def listen_on_path(
    path: str, mode: int | None = None, kind: int = socket.SOCK_STREAM
) -> socket.socket:
    """It replaces the socket of a dead process, and no other file. Raises OSError.

    Without a `mode`, the umask decides.
    """
    check_path(path)
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX, kind) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError("a file of that name exists, and it is no socket")
        probe.setblocking(False)
        if probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)
    listener = socket.socket(socket.AF_UNIX, kind)
    try:
        listener.bind(path)
        if mode is not None:
            os.chmod(path, mode)  # nobody can connect before `listen`
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener
