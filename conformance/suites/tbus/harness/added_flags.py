"""Cases that start a broker with flags of their own, which it need not know."""

import contextlib
from collections.abc import AsyncIterator

from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.transport.spawn import DidNotStart, SpawnedServer
from tbus.conformance.transport.trace import EventKind

from .bus import Bus

_EXIT_SECONDS = 1  # a program's sockets close before it is gone
_ERROR_STATUSES = range(1, 128)  # a shell gives higher ones for a crash


@contextlib.asynccontextmanager
async def skipping_if_rejected(bus: Bus, broker: SpawnedServer) -> AsyncIterator[None]:
    """One that exits before it has sent anything has rejected its flags, even if it listened."""
    try:
        try:
            yield
        except Breach:
            if not any(event.what is EventKind.RECEIVED for event in bus.trace.events):
                await broker.ended(within=_EXIT_SECONDS)
                if broker.process.poll() in _ERROR_STATUSES:
                    broker.check_running()
            raise
    except DidNotStart as error:
        flags = " and ".join(flag for flag in broker.flags if flag.startswith("--"))
        raise Skip(f"with {flags}, the --spawn command {error}") from None
