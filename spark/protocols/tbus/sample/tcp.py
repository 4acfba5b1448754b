"""TCP between clients and one host, as a capture on that host sees it.

A segment is captured when the host sends or receives it. So one that is lost on its way out is
seen twice, and one that is lost on its way in is seen once, late.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from tbus.common.address import Address
from tbus.common.pcap import ACK, FIN, PSH, SYN, Flow, flows_between

from .clock import Clock

_DELAYED_ACK_SECONDS = 0.04
_RESEND_SECONDS = 0.204  # Linux's least timeout, and a timer tick
_MOST_LOSSES = 2  # of one segment: more would push a reply past the protocol's deadlines


class Frame(NamedTuple):
    time: float
    data: bytes


class Loss(NamedTuple):
    """When a link drops segments that carry data, and what share of them."""

    start: float
    end: float
    share: float


@dataclass(slots=True)
class _Segment:
    sequence: int
    flags: int
    data: bytes
    losses: int = 0

    @property
    def end(self) -> int:
        return self.sequence + len(self.data) + bool(self.flags & (SYN | FIN))


class Network:
    def __init__(self, clock: Clock, random: Random) -> None:
        self.clock = clock
        self.random = random
        self.frames: list[Frame] = []
        self.connections = 0

    def connect(
        self, client_host: str, server: Address, loss: Loss | None = None
    ) -> "tuple[Socket, Socket]":
        """Send a SYN, and give the client's socket and the server's."""
        self.connections += 1
        client = Address(client_host, 40_000 + 7 * self.connections)
        outward, back = flows_between(client, server)
        delay = self.random.uniform(0.0001, 0.0004)
        near = Socket(self, outward, delay, loss, is_captured=False)
        far = Socket(self, back, delay, loss, is_captured=True)
        near.peer, far.peer = far, near
        near.push(SYN)
        return near, far

    def capture(self, frame: bytes) -> None:
        self.frames.append(Frame(self.clock.now, frame))


class Socket:
    """One end of a connection, with delayed and cumulative ACKs, and resends on a timer."""

    peer: "Socket"

    def __init__(
        self, network: Network, flow: Flow, delay: float, loss: Loss | None, *, is_captured: bool
    ) -> None:
        self.on_open: Callable[[], None] = lambda: None
        self.on_data: Callable[[bytes], None] = lambda data: None
        self.on_end: Callable[[], None] = self.close
        self.is_closed = False
        self._network, self._clock = network, network.clock
        self._flow, self._delay, self._loss, self._is_captured = flow, delay, loss, is_captured
        self._next = network.random.getrandbits(32)  # sequence numbers wrap only in the frame
        self._in_flight: deque[_Segment] = deque()
        self._resent_below = 0
        self._expected = 0
        self._early: dict[int, _Segment] = {}
        self._acks_owed = 0

    def send(self, data: bytes) -> None:
        size = self._flow.segment_size
        for start in range(0, len(data), size):
            self.push(ACK | PSH * (start + size >= len(data)), data[start : start + size])

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.push(FIN | ACK)

    def push(self, flags: int, data: bytes = b"") -> None:
        segment = _Segment(self._next, flags, data)
        self._next = segment.end
        self._transmit(segment)
        if self._loss:  # elsewhere the timer would never fire
            self._in_flight.append(segment)
            if len(self._in_flight) == 1:
                self._time_the_oldest(_RESEND_SECONDS)

    def _transmit(self, segment: _Segment) -> None:
        self._acks_owed = 0
        frame = self._flow.frame(segment.sequence, self._expected, segment.flags, segment.data)
        if self._is_captured:
            self._network.capture(frame)
        if segment.data and segment.losses < _MOST_LOSSES and self._link_drops():
            segment.losses += 1
        else:
            self._clock.after(self._delay, self.peer._receive, segment, self._expected, frame)

    def _link_drops(self) -> bool:
        if not self._loss or not self._loss.start <= self._clock.now < self._loss.end:
            return False
        return self._network.random.random() < self._loss.share

    def _time_the_oldest(self, seconds: float) -> None:
        self._clock.after(seconds, self._time_out, self._in_flight[0], seconds)

    def _time_out(self, segment: _Segment, waited: float) -> None:
        if self._in_flight and self._in_flight[0] is segment:
            self._resent_below = self._next
            self._transmit(segment)
            self._time_the_oldest(2 * waited)

    def _release(self, acknowledged: int) -> None:
        before = len(self._in_flight)
        while self._in_flight and self._in_flight[0].end <= acknowledged:
            self._in_flight.popleft()
        if 0 < len(self._in_flight) < before:
            if acknowledged < self._resent_below:  # the ACK stops at the next hole (RFC 6582)
                self._transmit(self._in_flight[0])
            self._time_the_oldest(_RESEND_SECONDS)

    def _receive(self, segment: _Segment, acknowledged: int, frame: bytes) -> None:
        if self._is_captured:
            self._network.capture(frame)
        self._release(acknowledged)
        if segment.flags & SYN:
            self._shake_hands(segment)
        elif segment.end > segment.sequence:
            self._take(segment)

    def _shake_hands(self, segment: _Segment) -> None:
        self._expected = segment.end
        if segment.flags & ACK:
            self._acknowledge()
            self.on_open()
        else:
            self.push(SYN | ACK)

    def _take(self, segment: _Segment) -> None:
        is_in_order = segment.sequence == self._expected and not self._early
        if segment.sequence >= self._expected:
            self._early[segment.sequence] = segment
        ready = []
        while following := self._early.pop(self._expected, None):
            self._expected = following.end
            ready.append(following)
        self._acks_owed += 1
        if not is_in_order or self._acks_owed > 1:
            self._acknowledge()
        else:
            self._clock.after(_DELAYED_ACK_SECONDS, self._acknowledge_late, self._expected)
        if data := b"".join(each.data for each in ready):
            self.on_data(data)
        if ready and ready[-1].flags & FIN:
            self.on_end()

    def _acknowledge_late(self, expected: int) -> None:
        if self._acks_owed and expected == self._expected:
            self._acknowledge()

    def _acknowledge(self) -> None:
        self._transmit(_Segment(self._next, ACK, b""))
