"""What a case for a client is handed: a port of the suite's, and a driver that connects to it."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum

from tbus.common.address import Address

from ..transport.decoder import Decoder
from ..transport.driver import Driver
from ..transport.spawn import LOOPBACK
from ..transport.trace import Trace
from .case import Case
from .settings import Settings

_START_SECONDS = 20


class DriverFloods(Exception):
    """The driver is at fault, which says nothing about the client."""


class ClientHarness(ABC):
    driver: Driver
    has_driver = False

    def __init__(self, case: Case, settings: Settings, decoder: Decoder) -> None:
        self.case = case
        self.settings = settings
        self.decoder = decoder
        self.trace = Trace()
        self.used: set[IntEnum] = set()  # the features that the case has depended on so far
        self._changed = asyncio.Event()

    @abstractmethod
    def accept(self) -> asyncio.Protocol:
        """The suite's end of a connection that the client has opened."""

    @abstractmethod
    def check_well_formed(self) -> None:
        """Raise Breach if the client has sent anything malformed."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections that were accepted."""

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        """Raises DidNotStart. Closing `stack` undoes it all."""
        assert self.settings.client
        server = await asyncio.get_running_loop().create_server(self.accept, LOOPBACK, 0)
        stack.callback(server.close)
        stack.callback(self.close)
        address = Address(LOOPBACK, server.sockets[0].getsockname()[1])
        driver = self.driver = Driver(self.settings.client, address, self.trace, self.wake)
        stack.push_async_callback(driver.stop)
        self.has_driver = True
        await driver.attach()
        allowed = self.settings.wait or _START_SECONDS
        await self.wait(lambda: driver.greeting or driver.is_mute or driver.floods, allowed)
        await driver.check_greeting(allowed)
        if not self.trace.events:  # the clock of the exchange leaves out the driver's start
            self.trace.started, self.trace.origin = time.time(), time.monotonic()

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, is_over: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_over():
                    self._changed.clear()
                    await self._changed.wait()
