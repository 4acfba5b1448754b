"""CLI-4: a request's Timeout, and each way in which it can end."""

import time
from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ...harness.describe import describe
from ...registry import Feature, case
from .. import steps
from ..rig import Rig

_DEFAULT = wire.DEFAULT_REQUEST_TIMEOUT
_EVICTED = wire.RequestState.DELETED_FROM_STORAGE


def _check_timeout(sent: wire.Publish, seconds: int) -> None:
    if sent.timeout != seconds:
        raise Breach(f"a request with Timeout {seconds}", describe(sent))


async def _two_requests(rig: Rig) -> tuple[wire.Publish, wire.Publish]:
    await steps.connect(rig)
    return await steps.request(rig, b"one", timeout=60), await steps.request(
        rig, b"two", timeout=60
    )


async def _expect_still_open(rig: Rig, sent: wire.Publish) -> None:
    rig.send(steps.response_to(sent, b"answer"))
    await steps.expect_result(rig, sent, b"answer")


@case("CLI-4", proves=Feature.REQUESTS)
async def response_reaches_the_caller(rig: Rig) -> None:
    """A request is sent with a PacketId, and the response with that id ends it."""
    await steps.connect(rig)
    await steps.round_trip(rig)


@case("CLI-4")
async def default_timeout_is_sent(rig: Rig) -> None:
    """A request without a timeout has Timeout 5: with Priority, and after one that had its own."""
    await steps.connect(rig)
    _check_timeout(await steps.request(rig), _DEFAULT)
    await steps.request(rig, timeout=60)
    _check_timeout(await steps.request(rig, priority=True), _DEFAULT)


@case("CLI-4")
async def own_timeout_is_sent(rig: Rig) -> None:
    """A request's own timeout is sent as it is, below 5 and beyond 16 bits too."""
    await steps.connect(rig)
    for seconds in (2, 60, 70_000):
        _check_timeout(await steps.request(rig, timeout=seconds), seconds)


@case("CLI-4", each={"default": None, "2": 2}, seconds=_DEFAULT)
async def times_out(rig: Rig, seconds: int | None) -> None:
    """Without a response the caller gets `timeout` when the request's time is up, and no sooner."""
    await steps.connect(rig)
    commanded_at = time.monotonic()
    sent = await steps.request(rig, timeout=seconds)
    rig.driver.command("await", packet_id=sent.packet_id)
    answer = await steps.expect_giving_up(rig, seconds or _DEFAULT, commanded_at)
    if answer["error"] != "timeout":
        raise rig.wrong_answer("`await` to give the error `timeout`", answer)


@case("CLI-4", seconds=2)
async def timeout_ends_only_its_request(rig: Rig) -> None:
    """A request that timed out before `await` still says so, and another stays open."""
    await steps.connect(rig)
    patient, hasty = await steps.request(rig, timeout=60), await steps.request(rig, timeout=1)
    await rig.stay_connected(1 + steps.LATE_SECONDS, "an open connection")
    await steps.expect_error(rig, hasty, "timeout")
    await _expect_still_open(rig, patient)


@case("CLI-4", seconds=_DEFAULT + steps.LATE_SECONDS)
async def long_timeout_outlasts_the_default(rig: Rig) -> None:
    """A request with a timeout of 60 s still takes its response after 6 s."""
    await steps.connect(rig)
    sent = await steps.request(rig, timeout=60)
    rig.driver.command("await", packet_id=sent.packet_id)
    await rig.stay_connected(_DEFAULT + steps.LATE_SECONDS, "an open connection")
    rig.send(steps.response_to(sent))
    await rig.success("`await` to give the response")


@case("CLI-4", inferred=True, proves=Feature.CANCEL)
async def cancel_is_its_own_error(rig: Rig) -> None:
    """A cancel sends REQACK 6, the caller gets `canceled`, and another request stays open."""
    kept, canceled = await _two_requests(rig)
    await steps.cancel(rig, canceled)
    await steps.expect_error(rig, canceled, "canceled")
    await _expect_still_open(rig, kept)


@case("CLI-4", proves=Feature.STORED_REQUESTS)
async def eviction_is_its_own_error(rig: Rig) -> None:
    """On REQACK 10 the caller gets `evicted` at once."""
    await steps.connect(rig)
    sent = await steps.request(rig, timeout=60)
    rig.send(steps.report(sent, _EVICTED))
    await steps.expect_error(rig, sent, "evicted")


@case("CLI-4")
async def eviction_ends_only_its_request(rig: Rig) -> None:
    """A REQACK 10 with nothing but a PacketId ends that request, and another stays open."""
    kept, evicted = await _two_requests(rig)
    rig.used.add(Feature.STORED_REQUESTS)
    rig.send(replace(steps.report(evicted, _EVICTED), response_destination=None, topic=None))
    await steps.expect_error(rig, evicted, "evicted")
    await _expect_still_open(rig, kept)


@case("CLI-4")
async def many_open_requests(rig: Rig) -> None:
    """300 open requests have distinct PacketIds, and each caller gets its own response."""
    await steps.connect(rig)
    rig.used.add(Feature.REQUESTS)
    payloads = [b"%d" % number for number in range(300)]
    for payload in payloads:
        rig.driver.command("request", topic=steps.TOPIC, payload=payload, timeout=60)
    by_id: dict[int | None, wire.Publish] = {}
    for _ in payloads:
        sent = await steps.expect(rig, wire.Publish, request=True)
        if not sent.packet_id or by_id.setdefault(sent.packet_id, sent) is not sent:
            raise Breach("a PacketId from 1 that no open request has", describe(sent))
        await rig.success("`request` to succeed")
    rig.send(*(steps.response_to(sent) for sent in reversed(by_id.values())))
    for sent in list(by_id.values())[::13]:
        await steps.expect_result(rig, sent, sent.payload)


@case("CLI-4")
async def any_response(rig: Rig) -> None:
    """An empty response, a large one and one that comes byte by byte reach the caller."""
    await steps.connect(rig)
    await steps.round_trip(rig, b"")
    await steps.round_trip(rig, steps.EVERY_BYTE * 1024)
    sent = await steps.request(rig, priority=True, timeout=60)
    await rig.send_in_pieces(steps.response_to(sent, b"p" * 130))
    await steps.expect_result(rig, sent, b"p" * 130)
