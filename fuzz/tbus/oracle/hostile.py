"""Bad traffic from a connection of its own, while the others must go on being served."""

from tbus.codec import wire
from tbus.conformance.engine.outcome import Symptom
from tbus.conformance.suites.tbus.harness.client import Client
from tbus.conformance.suites.tbus.harness.traffic import Verbatim

from ..script import PLACEHOLDER, Step
from .session import Session


def _bad_traffic_topic(session: Session, name: str) -> Verbatim:
    """A topic apart from the script's: a lenient broker may act on what it should refuse."""
    return Verbatim(f"{session.plain_namespace}!/{name}")


async def _offender(session: Session, *, connected: bool) -> Client:
    if not session.hears_bad_traffic:
        session.hears_bad_traffic = True
        with session.checking("SUB-3", "suback"):
            await session.bystander.subscribe(_bad_traffic_topic(session, wire.WILDCARD))
    with session.checking("CONN-1", "connack"):
        offender = await (session.client if connected else session.socket)("offender")
    offender.link.may_be_closed = True
    return offender


async def _finish_with(session: Session, offender: Client, should: str | None) -> None:
    """If `should` names the rule that asks for a refusal, see whether one comes."""
    if should and (session.mode.compares or session.checks_should(should)):
        await session.wait_as_if_due(lambda: offender.link.closed)
        reasons = [each.reason for each in offender.unread(wire.Disconnect)]
        is_closed = offender.link.closed
        session.observe(
            should, "the DISCONNECT reasons, and whether it closed", (reasons, is_closed)
        )
        await offender.leave("close")
        with session.checking("WIRE-5", "served"):
            await session.settle_bystander()
        if should == "MSG-6":
            _check_not_delivered(session, "MSG-4")
        session.require_should(
            is_closed and reasons == [wire.DisconnectReason.UNSPECIFIED_ERROR],
            should,
            "refusal",
            "DISCONNECT 128 and a close",
            offender.link.ending() if is_closed else "the connection stayed open",
            Symptom.WRONG if is_closed else Symptom.SILENCE,
        )
        return
    await offender.leave("close")
    with session.checking("WIRE-5", "served"):
        await session.settle_bystander()


def _check_not_delivered(session: Session, rule: str) -> None:
    with session.checking(rule, "delivered"):
        for packet in session.bystander.unread(wire.Publish):
            if packet.topic and _bad_traffic_topic(session, "") in packet.topic:
                session.bystander.rule_out(wire.Publish, topic=packet.topic)


async def wild_topic(session: Session, step: Step) -> bool:
    session.tell(f"another client publishes on {step.name!a}")
    offender = await _offender(session, connected=True)
    await session.transmit(
        offender, step, offender.message(_bad_traffic_topic(session, step.name), b"wild")
    )
    await _finish_with(session, offender, "MSG-6")
    _check_not_delivered(session, "MSG-4")
    return True


async def too_early(session: Session, step: Step) -> bool:
    early = await _offender(session, connected=False)
    packets: dict[str, wire.Packet] = {
        "publish": early.message(_bad_traffic_topic(session, "early"), b"early"),
        "subscribe": early.subscription(_bad_traffic_topic(session, "later")),
    }
    packet = packets.get(step.how, wire.Pingreq())
    session.tell(f"another connection sends {packet.NAME}, and only then CONNECT")
    await early.send(packet, session.connect_packet(early))
    await session.wait_briefly(lambda: early.link.closed or early.link.inbox)
    if not early.link.closed:
        await session.bystander.publish(_bad_traffic_topic(session, "later"), b"later")
        await session.settle_bystander()
        session.bystander.link.inbox[:] = [
            each
            for each in session.bystander.link.inbox
            if getattr(each, "payload", b"") != b"later"
        ]
    await _finish_with(session, early, None)
    _check_not_delivered(session, "CONN-2")
    with session.checking("CONN-2", "answered"):
        for reply in (wire.Suback, wire.Pingresp, wire.Publish):
            early.rule_out(reply)
    return True


async def damage(session: Session, step: Step) -> bool:
    data = bytes.fromhex(step.data).replace(PLACEHOLDER.encode(), session.plain_namespace.encode())
    error = _first_error(session, data)
    is_first = bool(step.how)
    why = f"{error.why} in {error.packet or 'a packet'}" if error else "no whole packet"
    who = "connection begins with" if is_first else "client sends"
    session.tell(f"another {who} {len(data)} damaged bytes ({step.name}: {why})")
    offender = await _offender(session, connected=not is_first)
    offender.link.write(data)
    if is_first and error and _is_in_a_connects_body(session, data, error):
        with session.checking("CONN-4", "refusal"):
            await session.expect_refusal(offender, wire.ConnackReason.MALFORMED_PACKET)
    elif error and not is_first:
        session.reach("connection", "client", "violation")
    # An extension may give these bytes a meaning.
    is_due = error and not is_first and not session.target.capabilities
    await _finish_with(session, offender, "WIRE-6" if is_due else None)
    if error and step.name == "conflicting-flags" and error.packet == wire.Publish.NAME:
        _check_not_delivered(session, "MSG-4")
    return True


def _is_in_a_connects_body(session: Session, data: bytes, error: wire.MalformedPacket) -> bool:
    try:
        is_past_the_header = error.offset >= session.codec.body_start(data)
    except wire.MalformedPacket:
        return False
    return is_past_the_header and error.packet == wire.Connect.NAME


def _first_error(session: Session, data: bytes) -> wire.MalformedPacket | None:
    """What is wrong with the first packet, if a broker can tell without more bytes."""
    try:
        end = session.codec.frame_end(data)
        if 0 < end <= len(data):
            session.codec.decode(data[:end])
    except wire.MalformedPacket as error:
        return error
    return None
