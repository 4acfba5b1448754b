"""One TCP connection: its socket, its buffers and what the broker knows about the peer."""

import asyncio
from collections import deque
from contextlib import suppress
from enum import Enum, auto

LINGER_SECONDS = 2


class Urgency(Enum):
    """Waiting PRIORITY packets overtake NORMAL ones; nothing overtakes a CONTROL packet."""

    CONTROL = auto()
    PRIORITY = auto()
    NORMAL = auto()


class Ending(Enum):
    DISCONNECT = auto()
    DROP = auto()
    TURNED_AWAY = auto()
    REFUSAL = auto()
    TIMEOUT = auto()


class Link(asyncio.Protocol):
    def __init__(self, broker, dialled_id=None):
        self.broker = broker
        self.dialled_id = dialled_id
        self.transport = None
        self.is_open = True
        self.client_id = None
        self.is_neighbour = False
        self.keep_alive = 0
        self.filters = []
        self.timer = None
        self.inbox = bytearray()
        self.is_congested = False
        self.waiting = deque()
        self.waiting_bytes = 0
        self.overtake_position = 0

    @property
    def is_connected(self):
        return self.client_id is not None

    @property
    def backlog(self):
        return self.waiting_bytes + self.transport.get_write_buffer_size()

    def connection_made(self, transport):
        self.transport = transport  # asyncio has set TCP_NODELAY on it
        self.broker.on_open(self)

    def data_received(self, data):
        if self.is_open:
            self.broker.on_bytes(self, data)

    def eof_received(self):
        self.broker.close(self, Ending.DROP)

    def connection_lost(self, error):
        self.broker.close(self, Ending.DROP)

    def pause_writing(self):
        self.is_congested = True
        self.broker.on_congested(self)

    def resume_writing(self):
        self.is_congested = False
        self.broker.on_drained(self)
        while self.waiting and not self.is_congested:
            self.write_next()

    def write(self, data, urgency):
        self.waiting.insert(
            self.overtake_position if urgency is Urgency.PRIORITY else len(self.waiting), data
        )
        self.waiting_bytes += len(data)
        if urgency is Urgency.PRIORITY:
            self.overtake_position += 1
        elif urgency is Urgency.CONTROL:
            self.overtake_position = len(self.waiting)
        if not self.is_congested:
            self.write_next()

    def write_next(self):
        data = self.waiting.popleft()
        self.waiting_bytes -= len(data)
        self.overtake_position = max(0, self.overtake_position - 1)
        if not self.transport.is_closing():
            self.transport.write(data)

    def hang_up(self):
        while self.waiting:
            self.write_next()
        # Closing outright with input unread would reset the peer and could cost it our last packet.
        with suppress(OSError):
            self.transport.write_eof()
        self.broker.later(LINGER_SECONDS, self.transport.close)

    def set_timer(self, seconds, callback):
        self.stop_timer()
        self.timer = self.broker.later(seconds, callback, self)

    def stop_timer(self):
        if self.timer:
            self.timer.cancel()
