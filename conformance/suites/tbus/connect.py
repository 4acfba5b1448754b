"""From the settings to a broker that is there to be tested, and its end."""

import contextlib
from collections.abc import AsyncIterator

from tbus.common.errors import CannotDo

from ...transport.spawn import DidNotStart, Launcher
from .harness.target import TBusTarget
from .settings import TBusSettings

_START_SECONDS = 20


@contextlib.asynccontextmanager
async def open_target(settings: TBusSettings) -> AsyncIterator[TBusTarget]:
    launcher = Launcher(settings.spawn, settings.wait or _START_SECONDS) if settings.spawn else None
    async with contextlib.AsyncExitStack() as stack:
        address = settings.address
        if launcher:
            stack.push_async_callback(launcher.stop)
            try:
                address = (await launcher.listening()).address
            except DidNotStart as error:
                raise CannotDo(f"the --spawn command {error}") from None
        assert address
        target = TBusTarget(
            address=address,
            tls=settings.tls,
            credentials=settings.credentials,
            secret=settings.credentials.main,
            dialect=settings.dialect,
            timeout=settings.timeout,
            disruptive=settings.disruptive,
            profile=settings.profile,
            client_limit=settings.client_limit,
            launcher=launcher,
            depth_seconds=settings.depth_seconds,
        )
        stack.callback(target.listeners.close)
        yield target
