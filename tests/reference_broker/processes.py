"""Real brokers on loopback, and blocking clients for them."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading

from tbus.codec import Framer
from tbus.codec.wire import CODEC, Connack, Connect, Suback, Subscribe

COMMAND = [sys.executable, "-m", "tbus.reference_broker"]
PATIENCE = 15


def suspend(process):
    """Stop a child process. Its threads run on for a moment after the signal, so wait for them."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


class Client:
    def __init__(self, port, codec=CODEC):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.codec = codec
        self._framer = Framer(codec, 64 << 20)

    def send(self, *packets):
        parts = (p if isinstance(p, bytes) else self.codec.encode(p) for p in packets)
        self.socket.sendall(b"".join(parts))

    def read(self):
        """The next packet, or None after an orderly close."""
        while (frame := self._framer.next_frame()) is None:
            if not (data := self.socket.recv(1 << 18)):
                return None
            self._framer.feed(data)
        return self.codec.decode(frame)

    def connect(self, client_id, *filters, keep_alive=0):
        self.send(Connect(client_id=client_id, keep_alive=keep_alive))
        connack = self.read()  # its ReasonString may state the packet limit
        assert connack == Connack(reason=0, reason_string=connack.reason_string)
        for topic_filter in filters:
            self.send(Subscribe(packet_id=1, topic_filter=topic_filter))
            assert self.read() == Suback(packet_id=1, reason=0)
        return self


class Process:
    def __init__(self, *flags, command=COMMAND):
        self.process = subprocess.Popen(
            [*command, "--port", "0", *map(str, flags)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.log = []
        self._clients = []
        self._logged = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        for line in self.process.stdout:
            with self._logged:
                self.log.append(line)
                self._logged.notify_all()

    def await_log(self, text, count=1):
        def lines():
            return [line for line in self.log if text in line]

        with self._logged:
            assert self._logged.wait_for(lambda: len(lines()) >= count, PATIENCE), self.log
            return lines()[count - 1]

    @property
    def port(self):
        return int(re.search(r':(\d+)"', self.await_log("listening"))[1])

    def open(self, codec=CODEC):
        self._clients.append(Client(self.port, codec))
        return self._clients[-1]

    def client(self, client_id, *filters, **fields):
        return self.open().connect(client_id, *filters, **fields)

    def kill(self):
        """End the broker, and return what it wrote to standard error."""
        self.process.kill()
        self.process.wait()
        self._reader.join()
        for client in self._clients:
            client.socket.close()
        if self.process.stderr.closed:
            return ""
        with self.process:
            return self.process.stderr.read()
