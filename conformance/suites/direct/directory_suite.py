"""The suite for directories, and what it asks one before the cases."""

import asyncio
import contextlib
import time

from tbus.common.errors import CannotDo
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip
from tbus.conformance.engine.server_run import ServerRun
from tbus.conformance.engine.suite import ServerSuite
from tbus.conformance.engine.target import Target

from .directory import CASES
from .harness.bus import Bus
from .harness.messages import describe, wire
from .registry import DIRECT, Feature

_RETRY_SECONDS = 0.1


async def _obstacle(target: Target) -> str:
    """Why there is no directory to judge. Any SetID will do: the cases say if it is wrong."""
    with contextlib.closing(Bus(target)) as bus:
        try:
            node = await bus.open()
        except Breach as breach:
            return f"cannot connect to {target.address}: {breach.observed}"
        node.send(node.hello_message())
        await bus.poll(lambda: node.has_set_id or node.closed or None, target.timeout + bus.slack)
        if node.has_set_id:
            return ""
        if error := node.take(wire.Error):
            return f"the directory at {target.address} refuses the suite: {describe(error)}"
        how = "closed the connection" if node.closed else f"let {target.timeout:g} s pass"
        how = "sent something else" if node.bytes_read else how
        return (
            f"no directory answers at {target.address}: it {how}, and gave no SetID; "
            "if it is a broker, leave out --protocol direct"
        )


async def is_alive(target: Target) -> bool:
    return not await _obstacle(target)


class _DirectoryRun(ServerRun):
    async def connect(self) -> None:
        deadline = time.monotonic() + (0 if self.target.launcher else self.settings.wait)
        while obstacle := await _obstacle(self.target):
            if time.monotonic() > deadline:
                raise CannotDo(obstacle)
            await asyncio.sleep(_RETRY_SECONDS)
        self.target.answers_connect = True

    async def probe(self) -> None:
        """Measure the round trip, and see whether somebody has reserved every topic."""
        times = []
        with (
            contextlib.closing(Bus(self.target)) as bus,
            contextlib.suppress(Breach, ServerFull, Skip),
        ):
            for _ in range(3):
                node = await bus.open()
                started = time.monotonic()
                node.send(node.hello_message())
                await node.expect(wire.SetId)
                times.append(time.monotonic() - started)
            node.ask_exact(signal=True)
            matches = (await node.expect(wire.ReplyExact)).matches
            if any(it.no_subtopic and not it.prefix_n for it in matches):
                raise CannotDo("a node has subscribed to * with F_nosubtopic, so no other can")
        self.target.round_trip = min(times, default=0)


DIRECTORY_SUITE = ServerSuite(
    specification=DIRECT,
    role=Bus.role,
    cases=CASES,
    examine=_DirectoryRun.examine,
    handshake=Feature.HELLO,
    preparation=Feature.LOOKUP,
    all_packets="DIR-1/every-message-of-the-run",
    new_harness=lambda target, case, careful: Bus(target, careful=careful),
    is_alive=is_alive,
    survival_rule="DIR-3",
    service_rule="DIR-6",
    full_reply="an Error in place of a SetID",
)
