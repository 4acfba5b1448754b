"""The base class of extensions, and what they may ask of the running server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, ClassVar, Protocol

from tbus.codec import wire
from tbus.spec.protocols.tbus.capabilities import CAPABILITIES_FORMAT_VERSION, CAPABILITIES_TOPIC

from ..core.broker import Broker
from .link import Receiver


class Host(Protocol):
    """The server, as an extension sees it."""

    loop: asyncio.AbstractEventLoop
    now: Callable[[], float]

    def act(self, action: Callable[[], None]) -> None:
        """Run `action`, which may change the broker. Call this on the event loop's thread."""

    async def listen(self, ip: str, port: int, receiver: Receiver) -> asyncio.Server:
        """Open another port, with the broker's TLS settings. Raises CannotStart."""


class Extension:
    """Its constructor hooks into the core: see `Lifecycle` and `Context.on_closed`."""

    # An extension with a higher layer is installed later, so its wrappers see a packet first.
    layer: ClassVar[int] = 0
    # Whether its wrappers tell topics apart only by a leading `$` and by filters that it reports to
    # `RouteCache.note_filter`, and return no route for a request or a response that they must see.
    goes_by_filters: ClassVar[bool] = False

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        """`flags` has every flag's value, by name. Raises CannotStart with one sentence."""
        self.broker = broker
        self.context = broker.context
        self.context.extensions.append(self)
        if not self.goes_by_filters:
            self.context.routes.tell_topics_apart()
            self.context.routes.may_skip_requests = False

    def capabilities(self) -> dict[str, Any]:
        """What a client may need to know about it, for `$SYS/capabilities`."""
        return {}

    def reads(self, topic_filter: str) -> list[str] | None:
        """The plain filters behind one of its own filters, or None if this is not one of them.

        Access control checks a subscriber's rights against these.
        """
        return None

    def needs_payload(self, packet: wire.Publish) -> bool:
        """Whether it reads or keeps a client's PUBLISH, so that `local` must copy the payload."""
        return True

    def reload(self) -> None:
        """On SIGHUP: read its files again. If they are bad, keep the old and raise CannotStart."""

    def admits_to_status(self, headers: Mapping[str, str]) -> bool:
        """Whether an HTTP request with these headers may see the status page and the metrics."""
        return True

    @contextlib.asynccontextmanager
    async def running(self, server: Host) -> AsyncIterator[None]:
        """Holds its ports, threads and files, from before the broker listens until it stops."""
        yield


def start_extensions(
    kinds: Mapping[str, type[Extension]], broker: Broker, flags: Mapping[str, Any]
) -> list[Extension]:
    """`kinds` has their classes, by the names under which the broker lists them."""
    started: dict[str, Extension] = {}

    def capabilities() -> dict[str, Any]:
        listed = {name: started[name].capabilities() for name in sorted(started)}
        return {"format_version": CAPABILITIES_FORMAT_VERSION, "extensions": listed}

    for name in sorted(kinds, key=lambda each: kinds[each].layer):
        started[name] = kinds[name](broker, flags)
    if kinds:  # outermost: any client that is connected may ask
        broker.system_requests.by_topic[CAPABILITIES_TOPIC] = capabilities
        broker.lifecycle.wrap("open_request", broker.system_requests.intercept)
    return list(started.values())
