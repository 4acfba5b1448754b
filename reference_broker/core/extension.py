"""What an extension of the broker is. The core has hooks for them, and names none."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ..shell.server import Server
    from .broker import Broker


class Extension:
    """Its constructor hooks into the broker: see `Lifecycle.wrap` and `Context.on_closed`."""

    # Those with a higher layer are made later, so their wrappers see a packet first.
    layer: ClassVar[int] = 0

    def __init__(self, broker: "Broker", flags: Mapping[str, Any]) -> None:
        """`flags` has every flag's value, by name. Raises CannotStart with one sentence."""
        self.broker = broker
        self.context = broker.context
        broker.lifecycle.extensions.append(self)

    def capabilities(self) -> dict[str, Any]:
        """What a client may need to know of it, for `$SYS/capabilities`."""
        return {}

    def reads(self, topic_filter: str) -> list[str] | None:
        """The plain filters that a subscription to one of its own filters draws on.

        None if the filter is not its own. Whoever decides who may read what asks this.
        """
        return None

    def reload(self) -> None:
        """On SIGHUP: read its files again. If they are bad, keep the old and raise CannotStart."""

    def admits_to_status(self, headers: Mapping[str, str]) -> bool:
        return True

    @contextlib.asynccontextmanager
    async def running(self, server: "Server") -> AsyncIterator[None]:
        """Its own ports, threads and files, from before the broker listens until it has stopped."""
        yield
