"""A loopback relay whose links can be cut in the middle of whatever they carry."""

import contextlib
import socket
import threading

from bench.broker.servers import HOST


class Proxy:
    def __init__(self, target: int) -> None:
        self._target = target
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._sockets: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> bool:
        """Whether there was a link. What the relay has read and not passed on is lost."""
        sockets = list(self._sockets)
        _shut(*sockets)
        return bool(sockets)

    def close(self) -> None:
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with (
            near,
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self._target)) as far,
        ):
            self._sockets |= {near, far}
            back = threading.Thread(target=_relay, args=(far, near), daemon=True)
            back.start()
            _relay(near, far)
            back.join()
            self._sockets -= {near, far}


def _relay(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(4096):  # small, so that a cut can fall inside a frame
            sink.sendall(data)
    _shut(source, sink)


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
