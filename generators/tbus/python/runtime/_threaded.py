"""The engine for threads: callers block, and handlers run on threads of their own."""

from time import monotonic

from ._connection import Options
from ._engine import Engine
from ._inbox import Lane, Message
from ._requests import Request
from ._workers import Workers


class Threaded(Engine):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._workers = self._new_workers()

    def publish(self, topic: str, payload: bytes, priority: bool, timeout: float) -> None:
        session = self.session
        with self._lock:
            if not session.may_publish():
                self._changed.wait_for(session.may_publish)
            now = monotonic()
            if session.publish(topic, payload, priority, timeout, now):
                self._send(now)

    def request(
        self, topic: str, payload: bytes, priority: bool, timeout: float, store: bool
    ) -> Request:
        with self._lock:
            self._changed.wait_for(self.session.may_request)
            now = monotonic()
            request = self.session.request(topic, payload, priority, timeout, now, store)
            self._send(now)
        return request

    def response(self, request: Request) -> bytes:
        self._wait(request)
        with self._lock:
            return self.session.collect(request)

    def on_fork(self) -> object:
        parents = super().on_fork()
        self._workers.is_inherited = True
        self._workers = self._new_workers()
        return parents

    def _new_workers(self) -> Workers:
        return Workers(self.session, self._lock, self._on_result, self._on_lane_done)

    def _attend(self) -> None:
        self._workers.attend()

    def _jobs_are_done(self) -> bool:
        self._workers.stand_in()
        return super()._jobs_are_done()

    def _on_turn(self) -> None:
        super()._on_turn()
        if self._pump is None:
            self._workers.dismiss()

    def _on_result(self, lane: Lane, message: Message, result: object) -> None:
        if result is not None and message.is_request:
            self._changed.wait_for(self.session.may_publish)
        super()._on_result(lane, message, result)
