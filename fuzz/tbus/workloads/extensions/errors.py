"""Requests that fail, for a requester that has opted in and one that has not (ERR-1 to ERR-8)."""

import random

from tbus.codec import codec_for, wire
from tbus.codec.tbus.layered import extended_wire
from tbus.conformance.suites.tbus.extensions.errors.steps import (
    HANDLER_FAILED,
    RESPONDER_GONE,
    STATES,
)
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC

from ...script import spelled_out
from .. import exchanges
from ..comparing import wrong
from ..stream import Stream
from ..workload import Workload


async def _opted_in(work: Workload, name: str, *topic_filters: str) -> Stream:
    client = await work.subscriber(ERRORS_TOPIC, *topic_filters, name=name)
    await work.expect(client, [wire.Publish(topic=ERRORS_TOPIC)], "ERR-1")
    return client


def _errors(client: Stream) -> list[wire.Reqack]:
    return [each for each in client.replies[wire.Reqack] if each.request_state in STATES]


async def run(work: Workload) -> None:
    work.codec = codec_for(work.target.dialect, ("errors",))
    rng, reason = random.Random(work.step.number), spelled_out(work.step.name)[:1000]
    aware, plain = await _opted_in(work, "requester"), await work.client("plain requester")
    for (number,) in work.windows(1, "requests are answered, fail, or lose their responder"):
        topic = work.topic(f"service/{number}")
        responder = await _opted_in(work, "responder", topic)
        due: dict[int | None, int] = {}
        for requester in (plain, aware):
            # One that is not told cannot know when a PacketId is free again.
            first = 1 if requester is aware else number * 6 % 0xFFF0 + 1
            sent = [work.item(topic, n, request_id=first + n) for n in range(rng.randint(1, 6))]
            for seen in await exchanges.deliver(work, requester, responder, sent, "REQ-1"):
                outcome = rng.choice((0, HANDLER_FAILED, RESPONDER_GONE))
                if not outcome:
                    await exchanges.answer(work, responder, requester, [seen])
                if outcome != RESPONDER_GONE:  # after a response it is ignored (ERR-8)
                    report = extended_wire(work.codec).Reqack(
                        packet_id=seen.packet_id,
                        request_state=HANDLER_FAILED,
                        response_destination=seen.response_destination,
                        reason_string=reason,
                    )
                    work.send(responder, [report] * rng.randint(1, 2))
                if outcome and requester is aware:
                    due[seen.packet_id] = outcome
        await work.settle(responder)
        await work.leave(responder, work.step.ending)
        await work.wait_for(aware, lambda: len(_errors(aware)) >= len(due))  # noqa: B023
        responder.close()
        await work.settle(aware, plain)
        await work.settle(plain, aware)
        work.session.coverage.rules.update(("ERR-3", "ERR-4", "ERR-5", "ERR-7"))
        for error in _errors(plain):
            raise wrong("ERR-3", "not-opted-in", "no error for one that has not opted in", error)
        for error in _errors(aware):
            if due.pop(error.packet_id, None) != error.request_state:
                raise wrong("ERR-7", "error", "one error for each request that failed", error)
            told = getattr(error, "reason_string", None)
            if error.request_state == HANDLER_FAILED and told != reason:
                raise wrong("ERR-4", "reason", f"the ReasonString {reason[:40]!a}", error)
        for packet_id, state in due.items():
            rule = "ERR-4" if state == HANDLER_FAILED else "ERR-5"
            raise work.missing_packet(
                aware, rule, "error", f"REQACK {state} for request {packet_id}"
            )
        aware.replies[wire.Reqack].clear()
