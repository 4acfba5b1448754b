"""ReasonString, which a broker need never send (WIRE-7) but must accept."""

import re

from tbus.codec import wire

from ..probes.raw_packets import anything
from .byte_order import ends_silent_client
from .findings import REASON_STRING, SERVER_REFERENCE
from .prober import Prober, Session
from .scan import Experiment, find_id, is_effective

_ADDRESSES = re.compile(rb"(?:[^\s;]+:[0-9]+;?)+")
_EMPTY_CONNECT = bytes([wire.Connect.TYPE << 4, 0])
_FAREWELL = wire.Disconnect(reason=wire.DisconnectReason.NORMAL, reason_string="done")
_SILENT_SECONDS = 1


async def read_explanations(prober: Prober) -> None:
    """Record the ids of the texts that have come with reason codes so far."""
    findings = prober.findings
    in_connack = {
        SERVER_REFERENCE: lambda text: not text or _ADDRESSES.fullmatch(text),
        REASON_STRING: lambda text: not _ADDRESSES.fullmatch(text),
    }
    for session in prober.sessions:
        for packet in session.packets:
            if "reason" in packet.fields and packet.block:
                is_connack = packet.name == wire.Connack.NAME
                plausible = in_connack if is_connack else {REASON_STRING: anything}
                for name, entry in prober.codec.read(packet.block, plausible).items():
                    findings.see(name, entry.id)


async def find_reason_string(prober: Prober) -> None:
    findings = prober.findings
    await read_explanations(prober)
    if not findings.was_seen(REASON_STRING):
        await _provoke_refusals(prober)
    written = findings[REASON_STRING]
    if findings.differs(REASON_STRING) and not await is_effective(
        prober, _leaving(prober), written
    ):
        findings.doubt(REASON_STRING)
    experiments = [_leaving, _leaving_in_bulk, *[_acknowledging] * prober.target.disruptive]
    for experiment in experiments:
        if not findings.was_seen(REASON_STRING):
            await find_id(prober, experiment(prober))
    if prober.thorough and not findings.was_seen(REASON_STRING):
        await ends_silent_client(prober)
        await read_explanations(prober)
    _read_empty_references(prober)


def _read_empty_references(prober: Prober) -> None:
    """An empty text in a CONNACK is a list of no neighbours, unless it is a ReasonString."""
    findings = prober.findings
    if findings.has(REASON_STRING) and not findings.was_seen(SERVER_REFERENCE):
        block = prober.watcher.connack_block
        entry = prober.codec.read(block, {SERVER_REFERENCE: b"".__eq__}).get(SERVER_REFERENCE)
        if entry and entry.id != findings[REASON_STRING]:
            findings.see(SERVER_REFERENCE, entry.id)


async def _provoke_refusals(prober: Prober) -> None:
    async with prober.client() as client:
        await prober.try_connect(client.id, patient=False)  # CONN-3
        await prober.settle(client, prober.encode(wire.Publish(topic="")))  # MSG-6
    stranger = await prober.socket()
    await stranger.ask(_EMPTY_CONNECT, prober.reply_seconds, lambda _: stranger.packets)  # CONN-4
    stranger.close(b"")
    await read_explanations(prober)


def _leaving(prober: Prober) -> Experiment:
    """A malformed DISCONNECT is answered with another, or skipped; a good one is neither."""
    effective: set[int] = set()

    async def is_accepted(sender: Session, candidate: int) -> bool:
        since = len(sender.packets)

        def has_reacted() -> bool:
            return sender.is_out or bool(sender.all(wire.Unsuback, since))

        sender.write(prober.encode(_FAREWELL, ReasonString=candidate))
        # A broker that closes with input unread resets the connection, and its answer is lost.
        if not sender.all(wire.Unsuback):
            await prober.watch.until(has_reacted, prober.target.slack)
        for seconds in (prober.target.slack, _SILENT_SECONDS + prober.target.slack):
            if not has_reacted():
                sender.send(wire.Unsubscribe(packet_id=1, topic_filter=prober.topic))
                await prober.watch.until(has_reacted, seconds)
        is_refused = any(any(x.fields.get("reason", b"")) for x in sender.all(wire.Disconnect))
        return not (is_refused or sender.all(wire.Unsuback, since))

    async def run(sender: Session, candidates: list[int]) -> None:
        for candidate in candidates:
            if not sender.is_out and await is_accepted(sender, candidate):
                effective.add(candidate)
                sender.close(b"")

    return Experiment(
        name=REASON_STRING, run=run, effective=lambda: effective, effect_is_proof=False
    )


def _leaving_in_bulk(prober: Prober) -> Experiment:
    """Where both end in a silent close: nothing in a malformed BULK is acted on."""
    tags: dict[int, bytes] = {}

    async def run(sender: Session, candidates: list[int]) -> None:
        for candidate in candidates:
            tags[candidate] = tag = prober.new_tag()
            bulk = wire.Bulk(packets=[wire.Publish(topic=prober.topic, payload=tag), _FAREWELL])
            sender.write(prober.encode(bulk, ReasonString=candidate))
        await prober.watch.until(lambda: sender.is_out, prober.target.slack)

    return Experiment(
        name=REASON_STRING,
        run=run,
        effective=lambda: [each for each, tag in tags.items() if prober.has_arrived(tag)],
        effect_is_proof=False,
        lag=prober.target.slack,
    )


def _acknowledging(prober: Prober) -> Experiment:
    """MESH-11 lets a neighbour send SUBACK, so only a malformed one may end the connection."""

    async def run(sender: Session, candidates: list[int]) -> None:
        suback = wire.Suback(packet_id=1, reason=wire.SubackReason.SUCCESS, reason_string="done")
        data = b"".join(prober.encode(suback, ReasonString=each) for each in candidates)
        await prober.settle(sender, data)

    return Experiment(name=REASON_STRING, run=run, effective=tuple, as_neighbour=True)
