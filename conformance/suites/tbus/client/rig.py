"""The test rig that a case for a client is handed: it plays the broker, and controls the driver."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from tbus.codec import Fault, codec_for, wire
from tbus.conformance.engine.case import Case
from tbus.conformance.engine.client_harness import ClientHarness, DriverFloods
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.transport.driver import Message, shown
from tbus.conformance.transport.listener import Listener

from ..harness.decoder import TBusDecoder
from ..harness.describe import describe
from ..harness.link import Arrival
from ..registry import Feature
from ..settings import TBusSettings
from .connection import Connection

T = TypeVar("T")

_SLOWEST_BYTES_A_SECOND = 1 << 20
_WELL_FORMED = "CLI-1"


class Rig(ClientHarness):
    def __init__(self, case: Case, settings: TBusSettings) -> None:
        vendors = settings.vendors if case.rule.extension else ()
        self.codec = codec_for(settings.dialect, tuple(each.reference for each in vendors))
        super().__init__(case, settings, TBusDecoder(self.codec))
        self.used.add(Feature.CONNECT)
        self.redials: list[float] = []
        self.connection = Connection(self.codec, self.trace, self.wake)

    def accept(self) -> asyncio.Protocol:
        if self.connection.is_taken:
            self.redials.append(time.monotonic())
            return Listener().protocol()  # hangs up
        self.connection.is_taken = True
        return self.connection

    def close(self) -> None:
        self.connection.close()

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

        await self.wait(is_over, within)
        self.check_well_formed()
        if value is not None or (value := found()) is not None:
            return value
        if connected and connection.closed_at:
            await self.wait(self._is_driver_lost, 0.1)  # a crash closes the socket first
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
        lacks_property = error is not None and error.kind is Fault.MISSING_PROPERTY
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
        await self.wait(lambda: connection.closed_at or self._is_driver_lost(), seconds)
        self.check_well_formed()
        await self._check_driver(expected)
        if connection.closed_at:
            raise Breach(expected, "a connection that the client closed", Symptom.CLOSED)
