"""What the threaded node and the asyncio node have in common."""

from collections.abc import Sequence

from ..errors import Disconnected, TBusError
from ..shell import process
from .core.engine import Engine
from .core.errors import log
from .core.settings import settings_of


class BaseNode:
    def __init__(
        self,
        directory: str | None = None,
        *,
        id: str | None = None,
        timeout: float = 10,
        listen: bool | str | Sequence[str] = True,
        max_requests: int = 4096,
        max_out_bytes: int = 16 << 20,
    ) -> None:
        """`directory` is `host:port` or `unix:PATH`. It defaults to the variable `TBUS_DIRECTORY`,
        then to the file `~/.config/tbus/directory`, then to this machine.

        `listen` is True for a free port on loopback, an address, `unix:PATH`, a list of those two,
        "relay", or False for a node that only sends. `timeout` is the default of every wait.
        """
        self._settings = settings_of(directory, id, timeout, listen, max_requests, max_out_bytes)
        self._started: Engine | None = None
        self._hooks = _ProcessHooks(self)

    def _begin(self, engine: Engine) -> None:
        self._started = engine
        process.register(self._hooks)
        process.hook_worker_exit()

    def _at_exit(self, is_worker: bool) -> None:
        """The process is ending, and the node may still be open."""

    @property
    def _engine(self) -> Engine:
        if self._started is None:
            raise Disconnected("the node is not connected: call connect, or use it in a with block")
        return self._started

    @property
    def _is_running(self) -> bool:
        return self._started is not None and not self._started.routes.is_closed

    @property
    def id(self) -> str:
        """The one that the directory has given."""
        return self._engine.registration.id

    @property
    def has_directory(self) -> bool:
        """Whether it is connected to the directory just now."""
        return self._started is not None and self._started.routes.directory is not None


class _ProcessHooks:
    def __init__(self, node: BaseNode) -> None:
        self._node = node

    def on_exit(self, is_worker: bool = False) -> None:
        try:
            self._node._at_exit(is_worker)
        except TBusError as error:
            log.error("%s", error)

    def on_worker_exit(self) -> None:
        self.on_exit(is_worker=True)

    def on_fork(self) -> Engine | None:
        """The connections stay the parent's, and must end when that does."""
        parents, self._node._started = self._node._started, None
        if parents:
            process.release_in_child(parents.sockets())
        return parents
