"""What is left of a client in the child of a fork."""

from ..errors import Disconnected, TBusError
from .client import ClientCore
from .hooks import Hooks
from .options import Options
from .requests import Request


class ForkedCore(ClientCore):
    """Replaces a core that belongs to the parent. Every call raises."""

    def __init__(self, options: Options, hooks: Hooks) -> None:
        super().__init__(options, hooks)
        self._why_unusable = Disconnected(
            "this client belongs to the parent process: after fork(), make a new one"
        )
        self.closed.finish(self._why_unusable)

    def start(self, clean_start: bool, keep_alive: int) -> None:
        raise self.why_unusable()

    def find(self, packet_id: int, now: float) -> Request:
        raise self.why_unusable()

    def _without_store(self) -> TBusError:
        return self.why_unusable()
