"""Beginning, resuming and resetting sessions. "§4.1" marks the publication's own tests."""

from collections.abc import Callable
from typing import Any

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging
from tbus.spec.protocols.retcp.constants import MAX_PEER_NAME_BYTES, MAX_WINDOW, MIN_PEER_NAME_BYTES

from ...harness.bus import Bus
from ...registry import case
from .link import Session, after
from .peer import Resilient, begun, connected, open_link


@case("RETCP-1", each={"short": 5, "longest": 0}, clients=1)
async def client_can_connect(bus: Bus, validity: int) -> None:
    """The answer repeats what the client chose, and grants a validity and a window (§4.1)."""
    with judging():
        client = await begun(bus, validity=validity)
    asked, answer = client.conn(), client.answer
    for name in ("connection_id", "peer_name", "first_sequence"):
        if getattr(answer, name) != getattr(asked, name):
            raise client.wrong(f"CONN with {name}={getattr(asked, name)}", answer)
    if not 0 < answer.validity <= (validity or answer.validity):
        raise client.wrong("a validity above 0, and no longer than it asked for", answer)
    if not 0 < answer.window <= MAX_WINDOW:
        breach = client.wrong(f"a window of 1 to {MAX_WINDOW}", answer)
        breach.inferred = True
        raise breach
    with given("RETCP-7"):
        await client.disconn()


_OUT_OF_RANGE = {
    "short-name": (MIN_PEER_NAME_BYTES - 1, 1),
    "long-name": (MAX_PEER_NAME_BYTES + 1, 1),
    "no-window": (MIN_PEER_NAME_BYTES, 0),
    "wide-window": (MIN_PEER_NAME_BYTES, MAX_WINDOW + 1),
}


@case("RETCP-2", each=_OUT_OF_RANGE, clients=1)
async def handshake_out_of_range(bus: Bus, sizes: tuple[int, int]) -> None:
    """A peer name or a window just outside its range gets Rset with BadHandshake."""
    size, window = sizes
    session = Session(
        validity=bus.item_timeout, window=window, peer_name=bus.namespace.ljust(size, "x")[:size]
    )
    client = await open_link(bus, session)
    await client.handshake()
    await client.expect_reset(client.retcp.ResetReason.BAD_HANDSHAKE)


@case("RETCP-2", stage=Stage.HOSTILE, clients=1)
async def frame_before_the_handshake(bus: Bus) -> None:
    """A link that begins with DATA is closed."""
    client = await open_link(bus, Session(validity=bus.item_timeout))
    await client.send(bus.connect_packet(client))
    await client.expect_close()
    client.rule_out(wire.Connack)


_BAD_FRAMES: dict[str, Callable[[Resilient], Any]] = {
    "reserved-type": lambda _: b"\xf0\x00",
    "cut-off-field": lambda client: (
        client.retcp.CODEC.encode(client.retcp.Ack(ack_number=0))[:1] + b"\x01\x00"
    ),
    "second-conn": lambda client: client.conn(),
    "ack-of-nothing": lambda client: client.retcp.Ack(ack_number=after(client.session.received, 9)),
}


@case("RETCP-2", each=_BAD_FRAMES, stage=Stage.HOSTILE, clients=1)
async def bad_frame_ends_only_the_link(bus: Bus, bad: Callable[[Resilient], Any]) -> None:
    """The link is closed, and the session can be resumed."""
    client = await connected(bus)
    client.link.write_frames(bad(client))
    await client.expect_close()
    again = await client.reconnect_link()
    again.check_accepted(reconn=True)
    await again.ping()


@case("RETCP-3", each={"all": 0, "the-rest": 1}, clients=1)
async def aborted_session_can_be_resumed(bus: Bus, kept: int) -> None:
    """The frames after the client's ack number come again, unchanged, and no others (§4.1)."""
    client = await connected(bus)
    frames = [await client.unacknowledged() for _ in range(3)]
    await client.settle()
    client.cut()
    client.session.received = after(frames[kept].sequence, -1)
    with judging():
        again = await client.resume()
    if again.answer.ack_number != client.session.sent:
        raise again.wrong(f"CONN with ack_number={client.session.sent}", again.answer)
    for count, frame in enumerate(frames[kept:], 1):
        repeated = await again.expect_frame(again.retcp.Data, count=count)
        if (repeated.sequence, repeated.payload) != (frame.sequence, frame.payload):
            raise again.wrong(f"{again.link.describe(frame)} again", repeated)


@case("RETCP-3", clients=1, inferred=True)
async def new_link_replaces_the_old(bus: Bus) -> None:
    """A session can be resumed while the broker still believes in its link, which it closes."""
    client = await connected(bus)
    client.link.may_be_closed, client.link.has_session = True, False
    with judging():
        again = await client.resume()
    await client.expect_close()
    await again.ping()


@case("RETCP-4", clients=2)
async def without_reconn_nothing_is_resumed(bus: Bus) -> None:
    """The new session has none of the old one's frames, nor its TBus connection (§4.1)."""
    old = await connected(bus, "a")
    await old.unacknowledged()
    old.cut()
    session = Session(validity=bus.item_timeout, peer_name=old.session.peer_name, first=7)
    new = await open_link(bus, session, "afresh")
    await new.handshake()
    new.check_accepted(reconn=False)
    with judging():
        await new.connect()
        await bus.reconnect(old, clean_start=True)
    for frame in new.link.frames(new.retcp.Data):
        if frame.sequence != session.first:
            raise new.wrong("no frame of the old session", frame)


@case("RETCP-4", each={"connection-id": True, "peer-name": False}, clients=2)
async def other_sessions_are_left_alone(bus: Bus, same_name: bool) -> None:
    """A session that differs in only this is another one."""
    first = await connected(bus, name="first")
    first.cut()
    twin = {"peer_name": first.session.peer_name, "connection_id": 9} if same_name else {}
    await begun(bus, "second", None, **twin)
    again = await first.reconnect_link()
    again.check_accepted(reconn=True)
    await again.ping()


@case("RETCP-5", clients=1)
async def session_that_never_began(bus: Bus) -> None:
    """To resume it gets Rset with UnknownSession (§4.1)."""
    client = await open_link(bus, Session(validity=bus.item_timeout))
    await client.handshake(reconn=True)
    await client.expect_reset(client.retcp.ResetReason.UNKNOWN_SESSION)


@case("RETCP-5", clients=1)
async def session_that_was_closed(bus: Bus) -> None:
    """To resume it gets Rset with UnknownSession (§4.1)."""
    client = await connected(bus)
    with given("RETCP-7"):
        await client.disconn()
    again = await client.reconnect_link()
    await again.expect_reset(again.retcp.ResetReason.UNKNOWN_SESSION)


@case("RETCP-5", each={"behind": -1, "ahead": 5}, clients=1, inferred=True)
async def ack_number_out_of_step(bus: Bus, steps: int) -> None:
    """It gets Rset with OutOfStep, and the session is gone."""
    client = await connected(bus)
    client.cut()
    client = await client.resume()  # whose answer proves that the broker has our ack number
    client.cut()
    client.session.received = after(client.session.received, steps)
    again = await client.reconnect_link()
    await again.expect_reset(again.retcp.ResetReason.OUT_OF_STEP)
    client.session.received = after(client.session.received, -steps)
    again = await client.reconnect_link()
    await again.expect_reset(again.retcp.ResetReason.UNKNOWN_SESSION)


@case("RETCP-17", clients=1)
async def limits(bus: Bus) -> str:
    """The longest validity and the window."""
    client = await begun(bus, validity=0)
    with given("RETCP-7"):
        await client.disconn()
    return f"grants up to {client.answer.validity} s, and a window of {client.answer.window} frames"
