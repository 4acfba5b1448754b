"""Exchanges between two peers that several workloads share."""

from collections.abc import Sequence
from typing import cast

from tbus.codec import wire
from tbus.conformance.engine.outcome import ServerFull
from tbus.conformance.suites.tbus.harness.describe import describe

from .comparing import wrong
from .stream import Stream
from .workload import Workload


async def deliver(
    work: Workload,
    sender: Stream,
    receiver: Stream,
    items: Sequence[wire.Publish],
    rule: str = "MSG-1",
) -> list[wire.Publish]:
    work.publish(sender, items)
    return await work.expect(receiver, items, rule)


async def answer(
    work: Workload,
    responder: Stream,
    requester: Stream,
    seen: Sequence[wire.Publish],
    rule: str = "REQ-2",
) -> None:
    """Respond to those of `seen` that are requests."""
    responses = [work.response(each) for each in seen if each.request]
    await deliver(work, responder, requester, responses, rule)


def cancellation(requester: Stream, request: wire.Publish) -> wire.Reqack:
    return wire.Reqack(
        packet_id=cast(int, request.packet_id),
        request_state=wire.RequestState.CANCELED,
        response_destination=request.response_destination or requester.id,
        topic=request.topic,
    )


async def expect_states(
    work: Workload, stream: Stream, requests: Sequence[wire.Publish], state: int, rule: str
) -> None:
    """A REQACK with that state for each of these requests, as `stream` knows them."""
    queue = stream.replies[wire.Reqack]
    due = {(each.packet_id, each.response_destination): each for each in requests}

    def is_done() -> bool:
        while queue:
            if (reqack := queue.popleft()).request_state == state:
                due.pop((reqack.packet_id, reqack.response_destination), None)
                due.pop((reqack.packet_id, None), None)
        return not due

    work.session.coverage.rules.add(rule)
    if not await work.wait_for(stream, is_done):
        expected = f"{stream.name} gets REQACK {state:d} for {describe(next(iter(due.values())))}"
        raise work.missing_packet(stream, rule, "reqack", expected)


async def cancel(
    work: Workload,
    requester: Stream,
    holder: Stream,
    sent: Sequence[wire.Publish],
    seen: Sequence[wire.Publish],
    rule: str = "REQ-4",
) -> None:
    work.send(requester, (cancellation(requester, each) for each in sent))
    await expect_states(work, holder, seen, wire.RequestState.CANCELED, rule)


async def acknowledge(work: Workload, neighbour: Stream, seen: Sequence[wire.Publish]) -> None:
    """As a broker that has delivered these stored items does."""
    acks: list[wire.Packet] = []
    for each in seen:
        if each.packet_id is None:
            raise wrong("MESH-3", "packet-id", "a PacketId, as it is stored", each)
        if each.request:
            state, whose = wire.RequestState.DELIVERED, each.response_destination
            acks.append(
                wire.Reqack(
                    packet_id=each.packet_id, request_state=state, response_destination=whose
                )
            )
        else:
            acks.append(wire.Msgack(message_id=each.packet_id, topic=cast(str, each.topic)))
    work.publish(neighbour, acks)
    await work.settle(neighbour)


async def expect_accepted(work: Workload, stream: Stream, rule: str) -> None:
    """The answer to a CONNECT that the caller has written itself."""
    connack = await work.connack(stream, rule)
    if connack.reason == wire.ConnackReason.CLIENT_LIMIT_REACHED:
        raise ServerFull
    if connack.reason:
        raise wrong(rule, "connack", f"{stream.name} gets CONNACK 0", connack)


async def fetch(
    work: Workload,
    subscriber: Stream,
    topic_filter: str,
    items: Sequence[wire.Publish],
    rule: str = "STORE-1",
) -> list[wire.Publish]:
    """Subscribe for just long enough to get these stored items."""
    await work.subscribe(subscriber, [topic_filter])
    seen = await work.expect(subscriber, items, rule, is_live=False)
    await work.unsubscribe(subscriber, [topic_filter])
    return seen


async def check_served(work: Workload, one: Stream, other: Stream) -> None:
    """The two can still subscribe, publish, request and respond, in both directions."""
    for sender, receiver in ((one, other), (other, one)):
        topic = work.topic(f"served/{work.payload().decode()}")
        message = wire.Publish(topic=topic, payload=work.payload())
        request = wire.Publish(
            topic=topic, request=True, packet_id=0xFFFE, timeout=work.life, payload=work.payload()
        )
        await work.subscribe(receiver, [topic])
        seen = await deliver(work, sender, receiver, [message, request])
        await answer(work, receiver, sender, seen)
        await work.unsubscribe(receiver, [topic])


async def check_holds_id(work: Workload, holder: Stream) -> None:
    twin, connack = await work.try_connect("twin", holder.id)
    twin.close()
    if connack.reason not in (
        wire.ConnackReason.CLIENT_ID_IN_USE,
        wire.ConnackReason.CLIENT_LIMIT_REACHED,
    ):
        raise wrong("CONN-3", "refusal", f"CONNACK 132 for the id of {holder.name}", connack)
