"""A real directory on a thread, and peers that speak the wire format by hand."""

import asyncio
import socket
import threading
import time
from ipaddress import ip_address

from tbus.codec import direct as wire
from tbus.codec.direct_stream import Stream, address
from tbus.common.sockets import listen_on_path
from tbus.reference_broker.core.log import Level, Log
from tbus.reference_broker.directory.core.context import Settings
from tbus.reference_broker.directory.server import Server

PATIENCE = 30
LOOPBACK = ip_address("127.0.0.1")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def topic(text):
    return [*text.split("."), ""]


class Directory:
    def __init__(self, unix_path=None, **settings):
        self.unix_path, self.settings = unix_path, Settings(**settings)
        # This keeps the port ours while the directory is stopped.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._thread = None
        self.errors = []

    def start(self):
        listeners = [socket.create_server(("127.0.0.1", self.port))]
        listeners += [listen_on_path(self.unix_path)] if self.unix_path else []
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._server = Server(self._loop, listeners, self.settings, Log(Level.NONE, print))
        work = self._server.run(self._stop)
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[work])
        self._thread.start()

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.close()
        assert not self.errors, self.errors


class Raw:
    """One connection."""

    def __init__(self, sock):
        self.sock, self._stream = sock, Stream()
        sock.settimeout(PATIENCE)

    @classmethod
    def to(cls, port):
        return cls(socket.create_connection(("127.0.0.1", port)))

    def send(self, *messages):
        self.sock.sendall(b"".join(map(wire.CODEC.encode, messages)))

    def next(self):
        """None at the end."""
        while (message := self._stream.next_message()) is None:
            try:
                data = self.sock.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            if not data:
                return None
            self._stream.feed(data)
        return message

    def close(self):
        self.sock.close()


class RawNode(Raw):
    def __init__(self, directory, self_id="", listens=True):
        super().__init__(socket.create_connection(("127.0.0.1", directory.port)))
        self.send(wire.ClientHello(version=1, self_id=self_id))
        self.id = self.next().client_id
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.port = self.listener.getsockname()[1]
        if listens:
            self.listen(self.port, None)

    def listen(self, port, own_ip=LOOPBACK):
        self.send(wire.Listen(ipv4=True, tcp=True, port=port, self_address=address(own_ip, 1)))

    def ask_to_subscribe(self, text, sub_id=1, priority=0, timeout=0, **flags):
        self.send(
            wire.Subscribe(
                topic=topic(text), sub_id=sub_id, priority=priority, timeout=timeout, **flags
            )
        )

    def subscribe(self, *arguments, **options):
        self.ask_to_subscribe(*arguments, **options)
        return self.next()

    def look_up(self, text):
        """The topics that are listed."""
        self.send(wire.Lookup(topic=topic(text)))
        found = []
        while not isinstance(message := self.next(), wire.Cache):
            found.append(".".join(message.topic[:-1]))
        return sorted(found)

    def ask_exactly(self, text, timeout=0, most=0, **flags):
        self.send(
            wire.LookupExact(corr_id=7, topic=topic(text), timeout=timeout, max=most, **flags)
        )

    def accept(self):
        return Raw(self.listener.accept()[0])

    def close(self):
        self.listener.close()
        super().close()
