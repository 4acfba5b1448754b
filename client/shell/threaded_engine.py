"""The engine for threads: callers block, and handlers run on threads of their own."""

from time import monotonic

from ..core.additions import Properties
from ..core.options import Options
from .engine import Engine
from .workers import Workers


class ThreadedEngine(Engine):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._workers = self._new_workers()

    def publish(
        self, topic: str, payload: bytes, priority: bool, timeout: float, properties: Properties
    ) -> None:
        core = self.core
        with self._lock:
            if not core.may_publish():
                self._changed.wait_for(core.may_publish)
            now = monotonic()
            if core.publish(topic, payload, priority, timeout, now, properties):
                self._send(now)

    def on_fork(self) -> object:
        parents = super().on_fork()
        self._workers.is_inherited = True
        self._workers = self._new_workers()
        return parents

    def _new_workers(self) -> Workers:
        return Workers(self.core, self._lock, self._changed, self._on_result, self._on_queue_done)

    def _run_ready_queues(self) -> None:
        self._workers.start_if_needed()

    def _jobs_are_done(self) -> bool:
        self._workers.run_here_if_needed()
        return super()._jobs_are_done()

    def _on_turn(self) -> None:
        super()._on_turn()
        if self._io is None:
            self._workers.wake_idle()
