"""CLI-1: waiting for CONNACK, SUBACK and UNSUBACK."""

import time
from typing import Any

from tbus.codec import wire

from ...registry import case
from .. import steps
from ..rig import Rig
from ..steps import TOPIC

_WAIT = wire.CLIENT_REPLY_SECONDS
_OPS = {"connack": "connect", "suback": "subscribe", "unsuback": "unsubscribe"}


async def _ask(rig: Rig, op: str) -> tuple[float, Any]:
    """When the command was given, and the acknowledgement that would make it succeed."""
    if op != "connect":
        await steps.connect(rig)
    if op == "unsubscribe":
        await steps.subscribe(rig)
    commanded_at = time.monotonic()
    if op == "connect":
        rig.driver.command(op, client_id=steps.CLIENT_ID, keep_alive=60)
        await steps.expect(rig, wire.Connect)
        return commanded_at, wire.Connack(reason=0)
    rig.driver.command(op, filter=TOPIC)
    if op == "subscribe":
        packet_id = (await steps.expect(rig, wire.Subscribe)).packet_id
        return commanded_at, wire.Suback(packet_id=packet_id, reason=0)
    packet_id = (await steps.expect(rig, wire.Unsubscribe)).packet_id
    return commanded_at, wire.Unsuback(packet_id=packet_id, reason=0)


async def _expect_any_error(rig: Rig, expected: str, within: float | None = None) -> None:
    if "error" not in (answer := await rig.answer(expected, within)):
        raise rig.wrong_answer(expected, answer)


@case("CLI-1", each=_OPS, seconds=_WAIT)
async def gives_up_without(rig: Rig, op: str) -> None:
    """Without this acknowledgement the caller gets an error after 5 s, and no sooner."""
    commanded_at, _ = await _ask(rig, op)
    await steps.expect_giving_up(rig, _WAIT, commanded_at)


@case("CLI-1", seconds=_WAIT)
async def gives_up_on_half_a_connack(rig: Rig) -> None:
    """The 5 s hold when the CONNACK begins, and never ends."""
    commanded_at, connack = await _ask(rig, "connect")
    rig.connection.write(rig.codec.encode(connack)[:-1])
    await steps.expect_giving_up(rig, _WAIT, commanded_at)


@case("CLI-1", seconds=_WAIT)
async def suback_of_another_id_is_no_answer(rig: Rig) -> None:
    """A SUBACK with another packet id does not make `subscribe` succeed."""
    _, suback = await _ask(rig, "subscribe")
    suback.packet_id ^= 0x4000
    rig.send(suback)
    await _expect_any_error(rig, "an error, as its SUBACK never came", _WAIT + steps.LATE_SECONDS)


@case("CLI-1", each={"connack": ("connect", 132), "suback": ("subscribe", 128)})
async def refusal_is_an_error(rig: Rig, row: tuple[str, int]) -> None:
    """An acknowledgement with a reason other than 0 is not taken for success."""
    op, reason = row
    _, refusal = await _ask(rig, op)
    refusal.reason, refusal.reason_string = reason, "not today"
    rig.send(refusal)
    await _expect_any_error(rig, f"an error from `{op}` on reason {reason}")


@case("CLI-1", each=_OPS)
async def acknowledgement_comes_byte_by_byte(rig: Rig, op: str) -> None:
    """It is understood however TCP cuts it, with a ReasonString and two-byte lengths."""
    _, acknowledgement = await _ask(rig, op)
    acknowledgement.reason_string = steps.NON_ASCII * 6
    await rig.send_in_pieces(acknowledgement)
    await rig.success(f"`{op}` to succeed on {acknowledgement.NAME} 0")
