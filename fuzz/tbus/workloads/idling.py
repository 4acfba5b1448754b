"""The keep-alive: what holds it off, when it runs out, and what is left afterwards.

Only moments that this process can vouch for are judged. A close is early if it was seen before
the keep-alive had passed since the last write, and late if it was not seen when we looked.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Inconclusive, Symptom
from tbus.conformance.suites.tbus.broker.steps import latest_timeout

from ...engine.outcome import Violation
from ..script import Option
from . import calls
from .stream import Stream
from .workload import Workload

_CLOCK_SECONDS = 0.05
_MOST_BEATS = 40
_HESITATION = 0.3
BEATS = (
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


async def _beats(work: Workload, idler: Stream, partner: Stream) -> list[wire.Packet]:
    """Packets of the step's one kind, each of which has to restart the keep-alive."""
    how, topic, numbers = work.step.how, work.topic("partner"), range(1, _MOST_BEATS)
    if how == "response":
        sent = [work.item(work.topic("idler"), request_id=each) for each in numbers]
        return [work.response(each) for each in await calls.deliver(work, partner, idler, sent)]
    requests = [work.item(topic, request_id=each) for each in numbers]
    if how == "cancel":
        await calls.deliver(work, idler, partner, requests, "REQ-1")
    makers: dict[str, Callable[[wire.Publish, int], wire.Packet]] = {
        "ping": lambda request, number: wire.Pingreq(),
        "message": lambda request, number: wire.Publish(topic=topic),
        "priority": lambda request, number: wire.Publish(topic=topic, priority=True),
        "request": lambda request, number: request,
        "cancel": lambda request, number: calls.cancellation(idler, request),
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
        beats = await _beats(work, idler, partner)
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
    for beat in beats:
        check_not_early("CONN-9")
        if idler.closed or time.monotonic() > wrote_at + seconds * 0.85:
            raise Inconclusive("this machine was too slow to keep the client alive")
        wrote_at = time.monotonic()
        work.send(idler, [beat])
        if wrote_at >= active_until:
            break
        await session.poll(lambda: idler.closed or None, min(seconds / 3, active_until - wrote_at))
    if step.ending == "mid-packet":
        idler.write(work.codec.encode(work.item(topic))[:-1])
    due = time.monotonic() + latest_timeout(seconds) + session.slack + work.target.pace.backlog
    while not idler.closed and time.monotonic() < due:
        if work.has(Option.CHATTER):
            work.send(partner, [work.item(topic)])
            (await work.knock("twin", client_id))[0].close()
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
        await calls.check_holds_id(work, successor)
    await work.unsubscribe(
        successor, [topic], wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED, "CONN-6"
    )
    await calls.fetch(work, successor, topic, kept, "CONN-6")


async def _without_limit(work: Workload) -> None:
    work.tell(f"a client with keep-alive 0 is silent for {work.step.seconds} s")
    if work.session.heeds("CONN-11"):
        idler, _ = await work.knock("the client", seconds=0)
        await work.session.poll(lambda: idler.closed or None, work.step.seconds)
        work.session.advise(not idler.closed, "CONN-11", "closed", "no close", idler.ending())


async def _unannounced(work: Workload) -> None:
    is_dripping = work.has(Option.CHATTER)
    work.tell("a peer never finishes its CONNECT" if is_dripping else "a peer sends no CONNECT")
    if not work.session.heeds("CONN-10"):
        return
    peer = await work.socket("the peer")
    hello = work.codec.encode(wire.Connect(keep_alive=60, client_id=peer.id))
    for second in range(wire.CONNECT_SECONDS + 1):
        peer.write(hello[second : second + 1] * is_dripping)
        await work.session.poll(lambda: peer.closed or None, 1)
    expected = f"a close within {wire.CONNECT_SECONDS} s"
    work.session.advise(peer.closed, "CONN-10", "open", expected, "the connection stayed open")


async def _hesitant(work: Workload) -> None:
    """Far within any wait for a CONNECT, but long enough to meet a sweep of the broker's timers."""
    work.tell(f"clients send CONNECT {_HESITATION} s after they have opened their sockets")
    for _ in range(4):
        opened_at, client = time.monotonic(), await work.socket("the client")
        await asyncio.sleep(_HESITATION)
        if time.monotonic() > opened_at + 2 * _HESITATION:
            raise Inconclusive("this machine was too slow to connect in time")
        work.hello(client)
        await calls.expect_welcome(work, client, "CONN-1")
        await work.leave(client)


async def run(work: Workload) -> None:
    kinds: dict[str, Callable[[Workload], Awaitable[None]]] = dict.fromkeys(BEATS, _keep_alive)
    kinds |= {"no-limit": _without_limit, "no-connect": _unannounced, "hesitant": _hesitant}
    await work.choose(kinds)(work)
