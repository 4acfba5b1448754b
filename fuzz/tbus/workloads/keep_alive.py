"""The keep-alive: which packets restart it, when it runs out, and what is left afterwards.

This process may itself run late, so it judges only what it is sure of. A close is early if it was
seen less than a keep-alive after our last write. It is late if it had not come after the deadline.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Inconclusive, Symptom
from tbus.conformance.suites.tbus.broker.steps import latest_timeout

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .stream import Stream
from .workload import Workload

_CLOCK_SECONDS = 0.05
_MOST_PACKETS = 40
_CONNECT_DELAY = 0.3
PACKET_KINDS = (
    "ping",
    "message",
    "priority",
    "request",
    "response",
    "cancel",
    "subscribe",
    "unsubscribe",
    "bulk",
)


async def _keep_alive_packets(work: Workload, idler: Stream, partner: Stream) -> list[wire.Packet]:
    """Packets of the step's one kind, each of which has to restart the keep-alive."""
    how, topic, numbers = work.step.how, work.topic("partner"), range(1, _MOST_PACKETS)
    if how == "response":
        sent = [work.item(work.topic("idler"), request_id=each) for each in numbers]
        return [work.response(each) for each in await exchanges.deliver(work, partner, idler, sent)]
    requests = [work.item(topic, request_id=each) for each in numbers]
    if how == "cancel":
        await exchanges.deliver(work, idler, partner, requests, "REQ-1")
    makers: dict[str, Callable[[wire.Publish, int], wire.Packet]] = {
        "ping": lambda request, number: wire.Pingreq(),
        "message": lambda request, number: wire.Publish(topic=topic),
        "priority": lambda request, number: wire.Publish(topic=topic, priority=True),
        "request": lambda request, number: request,
        "cancel": lambda request, number: exchanges.cancellation(idler, request),
        "subscribe": lambda _, n: wire.Subscribe(packet_id=n, topic_filter=f"{topic}/{n}"),
        "unsubscribe": lambda _, n: wire.Unsubscribe(packet_id=n, topic_filter=topic),
        "bulk": lambda request, number: wire.Bulk(packets=[wire.Publish(topic=topic)]),
    }
    return list(map(work.choose(makers), requests, numbers))


async def _keep_alive(work: Workload) -> None:
    """The client sends for `number` tenths of a second, and is then silent."""
    step, session, seconds = work.step, work.session, work.step.seconds % 0x10000 or 1
    rest = "a part of one" if step.ending == "mid-packet" else "nothing"
    work.tell(
        f"a client with keep-alive {seconds} sends only {step.how} packets for "
        f"{step.number / 10:g} s, and then {rest}"
    )
    topic, client_id = work.topic("idler"), session.client_id("idler")
    partner = await work.subscriber(work.topic("partner"), name="partner")
    if work.has(Option.OLD_ITEMS):  # whose timer must not outlive it
        await work.leave(await work.client("predecessor", client_id, seconds=1), step.ending)
    wrote_at = time.monotonic()
    idler = await work.client("the client", client_id, seconds=seconds)
    try:
        await work.subscribe(idler, [topic])
        packets = await _keep_alive_packets(work, idler, partner)
    except Violation:
        if time.monotonic() > wrote_at + seconds - _CLOCK_SECONDS:
            raise Inconclusive("the keep-alive ran out before the first packet") from None
        raise

    idler.keeps_socket = True

    def check_not_early(rule: str) -> None:
        if idler.closed and (silence := idler.closed_at - wrote_at) < seconds - _CLOCK_SECONDS:
            observed = f"{idler.ending()}, {silence:.2f} s after its last packet"
            breach = Breach(f"no close before {seconds} s of silence", observed, Symptom.MISTIMED)
            raise Violation(rule, "early", breach)

    session.coverage.rules.update(("CONN-8", "CONN-9"))
    active_until = time.monotonic() + step.number / 10
    for packet in packets:
        check_not_early("CONN-9")
        if idler.closed or time.monotonic() > wrote_at + seconds * 0.85:
            raise Inconclusive("this machine was too slow to keep the client alive")
        wrote_at = time.monotonic()
        work.send(idler, [packet])
        if wrote_at >= active_until:
            break
        await session.poll(lambda: idler.closed or None, min(seconds / 3, active_until - wrote_at))
    if step.ending == "mid-packet":
        idler.write(work.codec.encode(work.item(topic))[:-1])
    due = time.monotonic() + latest_timeout(seconds) + session.slack + work.target.pace.backlog
    while not idler.closed and time.monotonic() < due:
        if work.has(Option.CHATTER):
            work.send(partner, [work.item(topic)])
            (await work.try_connect("twin", client_id))[0].close()
        await session.poll(lambda: idler.closed or None, min(0.4, due - time.monotonic()))
    await session.poll(lambda: idler.closed or None, session.slack)
    check_not_early("CONN-8")
    expected = f"DISCONNECT 141 and a close within {latest_timeout(seconds):g} s of silence"
    if not idler.closed:
        breach = Breach(expected, "the connection stayed open", Symptom.MISTIMED)
        raise Violation("CONN-9" if work.has(Option.CHATTER) else "CONN-8", "late", breach)
    reasons = [each.reason for each in idler.replies[wire.Disconnect]]
    if reasons != [wire.DisconnectReason.KEEP_ALIVE_TIMEOUT]:
        raise Violation("CONN-8", "farewell", Breach(expected, idler.ending()))

    if step.ending != "late-close":
        idler.close(reset=step.ending == "reset")
    await asyncio.sleep(wire.RELEASE_SECONDS if work.has(Option.STORED) else 0)
    kept = [work.item(topic, is_kept=True)] * bool(work.has(Option.STORED) and work.most_stored)
    work.send(partner, kept)
    await work.settle(partner)
    successor = await work.client("successor", client_id)
    if step.ending == "late-close":  # which must not touch the id's new holder
        idler.close()
        await asyncio.sleep(session.slack)
        await exchanges.check_holds_id(work, successor)
    await work.unsubscribe(
        successor, [topic], wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED, "CONN-6"
    )
    await exchanges.fetch(work, successor, topic, kept, "CONN-6")


async def _without_limit(work: Workload) -> None:
    work.tell(f"a client with keep-alive 0 is silent for {work.step.seconds} s")
    if work.session.checks_should("CONN-11"):
        idler, _ = await work.try_connect("the client", seconds=0)
        await work.session.poll(lambda: idler.closed or None, work.step.seconds)
        work.session.require_should(
            not idler.closed, "CONN-11", "closed", "no close", idler.ending()
        )


async def _no_connect(work: Workload) -> None:
    is_dripping = work.has(Option.CHATTER)
    work.tell("a peer never finishes its CONNECT" if is_dripping else "a peer sends no CONNECT")
    if not work.session.checks_should("CONN-10"):
        return
    peer = await work.socket("the peer")
    connect = work.codec.encode(wire.Connect(keep_alive=60, client_id=peer.id))
    for second in range(wire.CONNECT_SECONDS + 1):
        peer.write(connect[second : second + 1] * is_dripping)
        await work.session.poll(lambda: peer.closed or None, 1)
    expected = f"a close within {wire.CONNECT_SECONDS} s"
    work.session.require_should(
        peer.closed, "CONN-10", "open", expected, "the connection stayed open"
    )


async def _late_connect(work: Workload) -> None:
    """The delay is far below any limit, but long enough for a broker to check its timers."""
    work.tell(f"clients send CONNECT {_CONNECT_DELAY} s after they have opened their sockets")
    for _ in range(4):
        opened_at, client = time.monotonic(), await work.socket("the client")
        await asyncio.sleep(_CONNECT_DELAY)
        if time.monotonic() > opened_at + 2 * _CONNECT_DELAY:
            raise Inconclusive("this machine was too slow to connect in time")
        work.send_connect(client)
        await exchanges.expect_accepted(work, client, "CONN-1")
        await work.leave(client)


async def run(work: Workload) -> None:
    kinds: dict[str, Callable[[Workload], Awaitable[None]]] = dict.fromkeys(
        PACKET_KINDS, _keep_alive
    )
    kinds |= {"no-limit": _without_limit, "no-connect": _no_connect, "hesitant": _late_connect}
    await work.choose(kinds)(work)
