"""What the threaded node and the asyncio node have in common."""

from collections.abc import Sequence

from ..errors import Disconnected
from .core.engine import Engine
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
