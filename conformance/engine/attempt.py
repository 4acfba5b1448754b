"""Running one case once."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from tbus.codec import wire

from ..suites.tbus.harness.bus import Bus
from ..suites.tbus.harness.client import Client
from ..suites.tbus.harness.target import TBusTarget
from ..suites.tbus.probes import room
from .case import Case, Feature
from .excerpt import write_lines
from .outcome import Attempt, Breach, BrokerFull, Inconclusive, Skip

# Every wait has a deadline of its own. This catches a broker that meets each of them only just.
_LONGEST_CASE_TIMEOUTS = 40


async def attempt(case: Case, bus: Bus) -> Attempt:
    record = Attempt(case=case, trace=bus.trace, alone=bus.careful)
    try:
        await _play(case, bus, record)
        bus.trace.verdict_at = bus.trace.verdict_at or len(bus.trace.events)
        record.used, record.depth = set(bus.used), bus.depth
        record.unanswered_since = bus.unanswered_since
        await bus.clean_up(stored=case.stored > 0 and not isinstance(record.problem, Skip))
    finally:
        bus.close()
    if bus.target.fails_on_neighbour_loss and Feature.NEIGHBOURS in bus.used:
        await asyncio.sleep(0.02 + bus.target.round_trip)  # the next case must not meet the loss
    record.wire_faults = bus.wire_faults
    record.seconds = time.monotonic() - bus.trace.origin
    breach = record.problem if isinstance(record.problem, Breach) else None
    if breach or record.wire_faults:
        write_lines(bus.trace, bus.codec, breach)
    bus.forget()
    return record


async def _play(case: Case, bus: Bus, record: Attempt) -> None:
    target = bus.target
    longest = _LONGEST_CASE_TIMEOUTS * (target.timeout + target.slack)
    longest += 20 * target.depth_seconds
    try:
        if case.stored and target.reports_room and not await room.has_room(target, case.stored):
            raise Skip(room.FULL)
        async with asyncio.timeout(longest):
            record.observation = await case.script(bus, *case.arguments) or ""
    except (Breach, Skip, Inconclusive, BrokerFull) as problem:
        # A traceback would keep the case's sockets and buffers alive until the run ends.
        problem.__context__ = None
        record.problem = problem.with_traceback(None)
        if isinstance(problem, Breach):
            problem.follows_timer = bus.waited_for_timer
    except TimeoutError:
        record.problem = Skip(f"it was still running after {longest:.0f} s; raise --timeout")


class Sentinel:
    """Lets hostile bytes out one case at a time, and pings after each.

    If the broker dies, the first case after which no ping came back is the one that killed it.
    """

    def __init__(self, target: TBusTarget) -> None:
        self._target = target
        self._lock = asyncio.Lock()
        self._bus: Bus | None = None
        self._client: Client | None = None
        self.suspect: Case | None = None

    async def guard(self, case: Case, send: Callable[[], Awaitable[None]]) -> None:
        if self._target.has_high_latency:
            return await send()  # taking turns would cost two round trips a case
        async with self._lock:
            client = await self._connected()
            await send()
            if client and await self._answers(client):
                self.suspect = None
            elif client:
                self.suspect = self.suspect or case
                self.close()

    async def _connected(self) -> Client | None:
        if self._client is None and self._target.answers_pings:
            self._bus = Bus(self._target)
            with contextlib.suppress(Breach, BrokerFull, Skip):
                self._client = await self._bus.client("sentinel")
            if self._client is None:
                self.close()
        return self._client

    async def _answers(self, client: Client) -> bool:
        await client.send(wire.Pingreq())
        try:
            await client.expect(wire.Pingresp, within=0.2)
        except Breach:
            return False
        return True

    def close(self) -> None:
        if self._bus:
            self._bus.close()
        self._bus = self._client = None
