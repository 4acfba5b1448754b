"""Values and steps that the cases of several rules share."""

from tbus.conformance.engine.outcome import Breach
from tbus.conformance.transport.driver import payload_of, shown

from ..harness.messages import wire
from ..harness.peers import Caller, Peer
from ..harness.rig import Rig
from ..registry import Feature

NUMBERS = 0, 1, 255, 65_536, 2**31, 2**32 - 1  # for a SubID or a CorrID
LARGEST = bytes(range(256)) * (wire.GUARANTEED_BODY_BYTES // 256)


async def serving(rig: Rig, topic: str = "echo") -> tuple[Caller, int]:
    """A connection to a node that provides `topic`, and the SubID of that."""
    rig.used.add(Feature.ANSWERING)
    await rig.connect()
    sub_id = await rig.provide(topic)
    return await rig.caller(), sub_id


async def provider(rig: Rig, topic: str = "ask") -> Peer:
    """The one provider of `topic`. The case answers for it."""
    rig.add(peer := await rig.peer("provider", answers=False), topic, request=True)
    await rig.connect()
    return peer


async def expect_signals(rig: Rig, subscription: str, *payloads: bytes) -> None:
    """The handler has got just these. The last one shows that nothing more is on its way."""
    rig.used.add(Feature.RECEIVING)

    def got() -> list[bytes | None]:
        return [payload_of(it) for it in rig.events("signal", subscription=subscription)]

    expected = shown({"subscription": subscription, "payloads": [it.hex() for it in payloads]})
    await rig.until(None, lambda: payloads[-1] in got() or None, expected)
    if got() != list(payloads):
        raise Breach(expected, shown({"payloads": [(it or b"").hex() for it in got()]}))
