"""CLI-2: PINGREQ on time, and a close when PINGRESP stays away."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import mean, median

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Inconclusive, Symptom

from ...registry import Feature, case
from .. import steps
from ..rig import Rig

# ‡ How far the period may be off: this share of it, and a moment for the scheduler.
_SHARE, _MOMENT = 0.25, 0.1
_BEAT = 0.2
_PATIENCE = wire.PING_SECONDS


async def _next_ping(rig: Rig, keep_alive: int) -> float:
    pings, half = rig.connection.pings, keep_alive / 2
    seen = len(pings)
    rig.used.add(Feature.PING)
    return await rig.until(
        lambda: pings[seen] if len(pings) > seen else None,
        f"a PINGREQ every {half:g} s",
        half * (1 + _SHARE) + _MOMENT,
    )


async def _expect_cadence(rig: Rig, keep_alive: int, count: int) -> None:
    """No gap is too long, and the usual one is not too short. The first ping may come at once."""
    times = [await _next_ping(rig, keep_alive) for _ in range(count)]
    half, gaps = keep_alive / 2, [later - earlier for earlier, later in pairwise(times)]
    usual = min(mean(gaps), median(gaps))  # one pause would hide short gaps from the mean alone
    if usual < half * (1 - _SHARE) - _MOMENT:
        raise Breach(f"a PINGREQ every {half:g} s", f"one every {usual:.2f} s", Symptom.MISTIMED)


@contextlib.contextmanager
def _periodically(action: Callable[[], None]) -> Iterator[None]:
    async def repeat() -> None:
        while True:
            action()
            await asyncio.sleep(_BEAT)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


async def _unanswered_ping(rig: Rig, keep_alive: int) -> float:
    rig.connection.answers_pings = False
    return await _next_ping(rig, keep_alive)


async def _expect_close(rig: Rig, pinged_at: float) -> float:
    expected = f"a close {_PATIENCE} s after the PINGREQ that got no answer"
    left = pinged_at + _PATIENCE + steps.LATE_SECONDS - time.monotonic()
    return await rig.until(lambda: rig.connection.closed_at, expected, left) - pinged_at


@case("CLI-2", proves=Feature.PING, seconds=2)
async def pings(rig: Rig) -> None:
    """An idle client pings before its keep-alive has run out."""
    await steps.connect(rig, keep_alive=2)
    pings = rig.connection.pings
    await rig.until(lambda: pings or None, "a PINGREQ within the keep-alive of 2 s", 2)


@case("CLI-2", each={"1": (1, 13), "4": (4, 3)}, seconds=6.5)
async def pings_every_half_keep_alive(rig: Rig, row: tuple[int, int]) -> None:
    """An idle client keeps the period, and stays for longer than a PINGRESP may take."""
    keep_alive, count = row
    await steps.connect(rig, keep_alive=keep_alive)
    await _expect_cadence(rig, keep_alive, count)


@case("CLI-2", seconds=4)
async def pings_while_it_receives(rig: Rig) -> None:
    """Messages from the broker do not put the pings off."""
    await steps.connect(rig, keep_alive=2)
    await steps.subscribe(rig)
    with _periodically(lambda: rig.send(steps.message())):
        await _expect_cadence(rig, 2, 4)


@case("CLI-2", seconds=3)
async def pings_during_a_slow_handler(rig: Rig) -> None:
    """A handler that is busy with a request does not hold the pings up."""
    await steps.connect(rig, keep_alive=2)
    await steps.subscribe(rig, delay=4)
    rig.send(steps.incoming())
    await _expect_cadence(rig, 2, 3)


@case("CLI-2", seconds=3)
async def pings_while_it_awaits_a_response(rig: Rig) -> None:
    """A caller that waits for a response does not hold the pings up."""
    await steps.connect(rig, keep_alive=2)
    sent = await steps.request(rig, timeout=60)
    rig.driver.command("await", packet_id=sent.packet_id)
    await _expect_cadence(rig, 2, 3)


@case("CLI-2", each={"first": 0, "third": 2}, seconds=6.5)
async def closes_without_pingresp(rig: Rig, answered: int) -> None:
    """When the broker falls silent at this ping, the client closes within 5 s of it."""
    rig.connection.answers_pings = answered > 0
    await steps.connect(rig, keep_alive=1)
    while len(rig.connection.pings) < answered:
        await _next_ping(rig, 1)
    early = rig.connection.pings[:1] if not answered else []
    # Sooner is no fault here: §5.4.2 lets either side leave after a silent keep-alive.
    await _expect_close(rig, early[0] if early else await _unanswered_ping(rig, 1))


@case("CLI-2", seconds=6)
async def messages_are_no_pingresp(rig: Rig) -> None:
    """While messages come but no PINGRESP does, the client stays, or closes no sooner than 5 s."""
    await steps.connect(rig, keep_alive=1)
    await steps.subscribe(rig)
    with _periodically(lambda: rig.send(steps.message())):
        pinged_at = await _unanswered_ping(rig, 1)
        end = pinged_at + _PATIENCE
        while not rig.connection.closed_at and time.monotonic() < end:
            await asyncio.sleep(_BEAT)
    rig.check_well_formed()
    waited = (rig.connection.closed_at or end) - pinged_at
    if waited < _PATIENCE - steps.EARLY_SECONDS:
        expected = f"no close until {_PATIENCE} s after the PINGREQ that got no answer"
        raise Breach(expected, f"one after {waited:.2f} s", Symptom.MISTIMED)


@case("CLI-2", seconds=6.5)
async def slow_pingresp_is_enough(rig: Rig) -> None:
    """A PINGRESP that takes 4 s keeps the connection open."""
    expected, connection = "an open connection, as each PINGRESP came within 5 s", rig.connection
    await steps.connect(rig, keep_alive=1)
    await steps.subscribe(rig)
    with _periodically(lambda: rig.send(steps.message())):
        answered = len(connection.pings)
        pinged_at = await _unanswered_ping(rig, 1)
        await rig.stay_connected(_PATIENCE - 1, expected)
        if time.monotonic() - pinged_at > _PATIENCE - 0.5:
            raise Inconclusive("the machine was too slow for this case's timing")
        rig.send(*(wire.Pingresp() for _ in connection.pings[answered:]))
        connection.answers_pings = True
        await rig.stay_connected(1 + steps.LATE_SECONDS, expected)
