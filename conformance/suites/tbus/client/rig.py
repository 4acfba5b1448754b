"""One attempt's listener and driver, and the waits on both."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from tbus.codec import codec_for, wire
from tbus.common.address import Address
from tbus.conformance.engine.case import Case, Feature
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.driver import Driver, Message, shown
from tbus.conformance.transport.listener import Listener
from tbus.conformance.transport.spawn import LOOPBACK
from tbus.conformance.transport.trace import Trace

from ..harness.describe import describe
from ..harness.link import Arrival
from .connection import Connection

T = TypeVar("T")

_START_SECONDS = 20
_SLOWEST_BYTES_A_SECOND = 1 << 20
_WELL_FORMED = "CLI-1"


class DriverFloods(Exception):
    """The driver is at fault, which says nothing about the client."""


class Rig:
    driver: Driver
    has_driver = False

    def __init__(self, case: Case, settings: TBusSettings) -> None:
        self.case = case
        self.settings = settings
        self.codec = codec_for(settings.dialect)
        self.trace = Trace()
        self.used = {Feature.CONNECT}
        self.redials: list[float] = []
        self._changed = asyncio.Event()
        self.connection = Connection(self.codec, self.trace, self._changed.set)

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        """Raises DidNotStart. Closing `stack` undoes it all."""
        assert self.settings.client
        loop = asyncio.get_running_loop()
        server = await loop.create_server(self._answer_call, LOOPBACK, 0)
        stack.callback(server.close)
        stack.callback(self.connection.close)
        address = Address(LOOPBACK, server.sockets[0].getsockname()[1])
        driver = self.driver = Driver(self.settings.client, address, self.trace, self._changed.set)
        stack.push_async_callback(driver.stop)
        self.has_driver = True
        await driver.attach()
        allowed = self.settings.wait or _START_SECONDS
        await self._wait(lambda: driver.greeting or driver.is_mute or driver.floods, allowed)
        await driver.check_greeting(allowed)
        if not self.trace.events:  # the clock of the exchange leaves out the driver's start
            self.trace.started, self.trace.origin = time.time(), time.monotonic()

    def _answer_call(self) -> asyncio.Protocol:
        if self.connection.is_taken:
            self.redials.append(time.monotonic())
            return Listener().protocol()  # hangs up
        self.connection.is_taken = True
        return self.connection

    async def _wait(self, is_over: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_over():
                    self._changed.clear()
                    await self._changed.wait()

    def send(self, *packets: wire.Packet) -> None:
        """In one write."""
        self.connection.write(b"".join(map(self.codec.encode, packets)))

    async def send_in_pieces(self, packet: wire.Packet, size: int = 1) -> None:
        data = self.codec.encode(packet)
        for start in range(0, len(data), size):
            self.connection.write(data[start : start + size])
            await asyncio.sleep(0.003)

    async def until(
        self,
        found: Callable[[], T | None],
        expected: str,
        within: float | None = None,
        *,
        connected: bool = True,
    ) -> T:
        """What `found` gives, or the Breach that says what happened instead."""
        connection = self.connection
        if within is None:
            within = self.settings.timeout + connection.bytes_sent / _SLOWEST_BYTES_A_SECOND
        value: T | None = None

        def is_over() -> object:
            nonlocal value
            value = found()
            is_lost = connected and (connection.closed_at or self._refusal())
            return value is not None or is_lost or connection.fault or self._is_driver_lost()

        await self._wait(is_over, within)
        self.check_well_formed()
        if value is not None or (value := found()) is not None:
            return value
        if connected and connection.closed_at:
            await self._wait(self._is_driver_lost, 0.1)  # a crash closes the socket first
        await self._check_driver(expected)
        if refusal := self._refusal():
            raise self.wrong_answer(expected, refusal)
        if connected and connection.closed_at:
            raise Breach(expected, "a connection that the client closed", Symptom.CLOSED)
        connection.check_unfinished_packet()
        self.check_well_formed(stalled=True)
        unread = f"; it sent {describe(connection.inbox[-1].packet)}" if connection.inbox else ""
        raise Breach(
            expected, f"nothing of the kind within {within:.2g} s{unread}", Symptom.SILENCE
        )

    def _refusal(self) -> Message | None:
        return next((answer for answer in self.driver.answers if "error" in answer), None)

    def _is_driver_lost(self) -> bool:
        return self.driver.is_mute or self.driver.floods

    async def _check_driver(self, expected: str) -> None:
        if self.driver.floods:
            raise DriverFloods("the driver flooded its stdout")
        if self.driver.is_mute:
            ending = await self.driver.how_it_ended()
            raise Breach(expected, f"a driver that {ending}", Symptom.CLOSED)

    def check_well_formed(self, *, stalled: bool = False) -> None:
        """CLI-1 answers for every packet of every case."""
        if not self.connection.fault:
            return
        error = self.connection.malformed
        breach = Breach("CONNECT first, and only well-formed packets", self.connection.fault)
        # A response without its PacketId or its destination is what CLI-3 is about.
        lacks_property = error is not None and error.why.startswith("missing property")
        if lacks_property and self.case.rule.id == "CLI-3":
            breach.expected = "a response with the request's PacketId and ResponseDestination"
        else:
            breach.setup_rule = _WELL_FORMED
        if stalled:
            breach.symptom = Symptom.SILENCE
        raise breach

    async def packet(self, expected: str, matches: Callable[[wire.Packet], bool]) -> Arrival:
        return await self.until(lambda: self.connection.take(matches), expected)

    async def answer(self, expected: str, within: float | None = None) -> Message:
        answers = self.driver.answers
        return await self.until(
            lambda: answers.popleft() if answers else None, expected, within, connected=False
        )

    async def success(self, expected: str) -> Message:
        answer = await self.answer(expected)
        if "error" in answer:
            raise self.wrong_answer(expected, answer)
        return answer

    def wrong_answer(self, expected: str, answer: Message) -> Breach:
        symptom = Symptom.MISTIMED if answer.get("error") == "timeout" else Symptom.WRONG
        return Breach(expected, f"the answer {shown(answer)}", symptom)

    async def stay_connected(self, seconds: float, expected: str) -> None:
        connection = self.connection
        await self._wait(lambda: connection.closed_at or self._is_driver_lost(), seconds)
        self.check_well_formed()
        await self._check_driver(expected)
        if connection.closed_at:
            raise Breach(expected, "a connection that the client closed", Symptom.CLOSED)
