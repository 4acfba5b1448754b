"""This client's own requests: their ids, their timers, and results that wait to be collected."""

import heapq
import math
import random
from collections import OrderedDict

from tbus.codec.wire import DEFAULT_REQUEST_TIMEOUT

from ..errors import RequestCanceled, TBusError, TimedOut, UnknownRequest
from .outcome import Outcome

LAST_ID = 0xFFFF
# So many ids stay free, so that a late response does not meet a new request with its id.
_SPARE_IDS = 1024


class Request(Outcome):
    __slots__ = ("deadline", "depth", "packet_id", "timeout", "topic")

    def __init__(self, packet_id: int, topic: str | None, timeout: float, now: float) -> None:
        super().__init__()
        self.packet_id = packet_id
        self.topic = topic  # None if an earlier run of the program sent it
        self.timeout = timeout
        self.deadline = now + timeout
        self.depth = 0  # how many handlers deep it was sent


class Requests:
    def __init__(self, max_bytes: int) -> None:
        self.open: dict[int, Request] = {}
        self._ended: OrderedDict[int, Request] = OrderedDict()
        self._ended_bytes = 0
        self._max_bytes = max_bytes
        self._timers: list[tuple[float, int]] = []
        self._first_id = 1
        self._passed = 0  # how far the ids have advanced from the first
        self._inherits = False

    @property
    def has_room(self) -> bool:
        return len(self.open) < LAST_ID - _SPARE_IDS

    @property
    def next_deadline(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def begin(self, clean_start: bool) -> None:
        self._inherits = not clean_start
        if clean_start:
            for packet_id in list(self.open):
                self.end(packet_id, RequestCanceled("a clean start canceled the request"))
        elif not self._passed:
            # The broker may hold requests of an earlier run, whose ids ours should miss.
            self._first_id = random.SystemRandom().randint(1, LAST_ID)

    def next_id(self) -> int:
        while True:
            packet_id = (self._first_id - 1 + self._passed) % LAST_ID + 1
            self._passed += 1
            if packet_id not in self.open and packet_id not in self._ended:
                return packet_id

    def add(self, request: Request) -> None:
        self.open[request.packet_id] = request
        heapq.heappush(self._timers, (request.deadline, request.packet_id))
        if len(self._timers) > 2 * len(self.open) + 64:
            self._timers = sorted((each.deadline, key) for key, each in self.open.items())
        self._trim()

    def find(self, packet_id: int, now: float) -> Request:
        request = self.open.get(packet_id) or self._ended.get(packet_id)
        request = request or self.inherit(packet_id, now)
        if request is None:
            raise UnknownRequest(
                f"no request has packet id {packet_id}: it was never sent, was awaited before, "
                "or its result gave way to newer ones that nobody awaited"
            )
        return request

    def inherit(self, packet_id: int, now: float) -> Request | None:
        """REQ-6: without CleanStart, an id that we never used may be an earlier run's."""
        is_known = packet_id in self.open or packet_id in self._ended or self.was_used(packet_id)
        if is_known or not (self._inherits and 0 < packet_id <= LAST_ID):
            return None
        request = Request(packet_id, None, DEFAULT_REQUEST_TIMEOUT, now)
        self.add(request)
        return request

    def was_used(self, packet_id: int) -> bool:
        return 0 < packet_id <= LAST_ID and (packet_id - self._first_id) % LAST_ID < self._passed

    def end(self, packet_id: int, error: TBusError | None, payload: bytes = b"") -> None:
        request = self.open.pop(packet_id, None)
        if request is not None:
            self._keep(request, error, payload)

    def cancel(self, request: Request, error: RequestCanceled) -> None:
        """End it, or replace the result that it has."""
        self.open.pop(request.packet_id, None)
        self.forget(request)
        self._keep(request, error, b"")

    def forget(self, request: Request) -> None:
        if self._ended.get(request.packet_id) is request:
            del self._ended[request.packet_id]
            self._ended_bytes -= len(request.payload)

    def expire(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            _, packet_id = heapq.heappop(self._timers)
            request = self.open.get(packet_id)
            if request and request.deadline <= now:
                what = repr(request.topic) if request.topic else f"request {packet_id}"
                self.end(packet_id, TimedOut(f"no response to {what} in {request.timeout:g} s"))

    def _keep(self, request: Request, error: TBusError | None, payload: bytes) -> None:
        self._ended[request.packet_id] = request
        self._ended_bytes += len(payload)
        request.finish(error, payload)
        self._trim()

    def _trim(self) -> None:
        ended = self._ended
        while len(ended) > 1 and (
            self._ended_bytes > self._max_bytes
            or len(ended) + len(self.open) > LAST_ID - _SPARE_IDS
        ):
            self.forget(next(iter(ended.values())))
