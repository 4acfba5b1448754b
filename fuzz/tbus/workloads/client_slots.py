"""A full broker, whose count of clients has to stay exact however connections end."""

import asyncio

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.suites.tbus.broker.steps import latest_timeout
from tbus.conformance.suites.tbus.harness.bus import KEEP_ALIVE

from ..oracle.endings import ENDINGS
from ..script import Option
from .comparing import wrong
from .own_brokers import own_launcher, start
from .stream import Stream
from .workload import Workload

DEPARTURES = (*ENDINGS, "keep-alive")
_LIMIT = 3
_FULL = wire.ConnackReason.CLIENT_LIMIT_REACHED


async def _admit(work: Workload, seconds: int = KEEP_ALIVE) -> Stream:
    client, connack = await work.try_connect("a new client", until_not=_FULL, seconds=seconds)
    if connack.reason:
        expected = f"CONNACK 0 within {wire.RELEASE_SECONDS} s of a departure"
        raise wrong("CONN-5", "place-free", expected, connack)
    return client


async def _expect_full(work: Workload, how: str, count: int = 1) -> None:
    extras = [await work.socket("one too many") for _ in range(count)]
    for extra in extras:
        work.send_connect(extra)
    for extra in extras:
        if (connack := await work.connack(extra, "CONN-5")).reason != _FULL:
            raise wrong("CONN-5", "limit", f"CONNACK 131, as {_LIMIT} are connected", connack)
        await work.leave(extra, how)
        extra.close()


async def _connect_without_a_slot(work: Workload, holder: Stream, how: str) -> None:
    """Connections that neither take a client slot nor free one."""
    twin, _ = await work.try_connect("twin", holder.id)
    peers = [twin, await work.socket("a silent peer"), garbled := await work.socket("garbled")]
    garbled.write(work.codec.encode(wire.Connect(keep_alive=9, client_id="x"))[:1] + b"\x01\0")
    if work.has(Option.NEIGHBOUR) and not work.target.fails_on_neighbour_loss:
        peers.append(await work.neighbour())
    for peer in peers:
        await work.leave(peer, how)
        peer.close()


async def _check_flag_is_obeyed(work: Workload) -> None:
    extras = [await work.try_connect("one too many") for _ in range(2 * _LIMIT)]
    if all(not connack.reason for _, connack in extras):
        raise Skip("the --spawn command ignores --client-limit")
    if not extras[0][1].reason:
        raise wrong("CONN-5", "limit", f"CONNACK 131, as {_LIMIT} are connected", extras[0][1])
    for extra, _ in extras:
        extra.close()


async def run(work: Workload) -> None:
    work.tell(f"a broker starts with --client-limit {_LIMIT}, and is filled")
    async with own_launcher(work) as launcher:
        work.address = (await start(launcher, "--client-limit", str(_LIMIT))).address
        clients = [await _admit(work) for _ in range(_LIMIT)]
        await _check_flag_is_obeyed(work)
        for word in work.step.words:
            how = word if word in ENDINGS else "close"
            story = ENDINGS[how].story if word == how else "lets its keep-alive run out"
            work.session.tell(f"a client {story}; others are refused, and do the same")
            leaver = clients.pop(0)
            await work.subscribe(leaver, [work.topic("t")])
            await work.leave(leaver, how)
            if word != how:
                idler = await _admit(work, seconds=1)
                await asyncio.sleep(latest_timeout(1))
                idler.close()
            await _connect_without_a_slot(work, clients[0], how)
            clients.append(await _admit(work))
            leaver.close()
            await asyncio.sleep(0.02)
            await _expect_full(work, how, count=2)
