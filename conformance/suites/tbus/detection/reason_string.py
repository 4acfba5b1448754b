"""ReasonString, which a broker need never send (WIRE-7) but must accept."""

import re

from tbus.codec import wire

from .bench import Bench, Session
from .byte_order import ends_silent_client
from .findings import REASON_STRING, SERVER_REFERENCE
from .packets import anything
from .scan import Experiment, find_id, is_effective

_ADDRESSES = re.compile(rb"(?:[^\s;]+:[0-9]+;?)+")
_EMPTY_CONNECT = bytes([wire.Connect.TYPE << 4, 0])
_FAREWELL = wire.Disconnect(reason=wire.DisconnectReason.NORMAL, reason_string="done")
_SILENT_SECONDS = 1


async def read_explanations(bench: Bench) -> None:
    """Record the ids of the texts that have come with reason codes so far."""
    findings = bench.findings
    in_connack = {
        SERVER_REFERENCE: lambda text: not text or _ADDRESSES.fullmatch(text),
        REASON_STRING: lambda text: not _ADDRESSES.fullmatch(text),
    }
    for session in bench.sessions:
        for packet in session.packets:
            if "reason" in packet.fields and packet.block:
                is_connack = packet.name == wire.Connack.NAME
                plausible = in_connack if is_connack else {REASON_STRING: anything}
                for name, entry in bench.framing.read(packet.block, plausible).items():
                    findings.see(name, entry.id)


async def find_reason_string(bench: Bench) -> None:
    findings = bench.findings
    await read_explanations(bench)
    if not findings.was_seen(REASON_STRING):
        await _provoke_refusals(bench)
    written = findings[REASON_STRING]
    if findings.differs(REASON_STRING) and not await is_effective(bench, _leaving(bench), written):
        findings.doubt(REASON_STRING)
    experiments = [_leaving, _leaving_in_bulk, *[_acknowledging] * bench.target.disruptive]
    for experiment in experiments:
        if not findings.was_seen(REASON_STRING):
            await find_id(bench, experiment(bench))
    if bench.thorough and not findings.was_seen(REASON_STRING):
        await ends_silent_client(bench)
        await read_explanations(bench)
    _read_empty_references(bench)


def _read_empty_references(bench: Bench) -> None:
    """An empty text in a CONNACK is a list of no neighbours, unless it is a ReasonString."""
    findings = bench.findings
    if findings.has(REASON_STRING) and not findings.was_seen(SERVER_REFERENCE):
        block = bench.watcher.connack_block
        entry = bench.framing.read(block, {SERVER_REFERENCE: b"".__eq__}).get(SERVER_REFERENCE)
        if entry and entry.id != findings[REASON_STRING]:
            findings.see(SERVER_REFERENCE, entry.id)


async def _provoke_refusals(bench: Bench) -> None:
    async with bench.client() as client:
        await bench.knock(client.id, patient=False)  # CONN-3
        await bench.settle(client, bench.encode(wire.Publish(topic="")))  # MSG-6
    stranger = await bench.socket()
    await stranger.ask(_EMPTY_CONNECT, bench.patience, lambda _: stranger.packets)  # CONN-4
    stranger.close(b"")
    await read_explanations(bench)


def _leaving(bench: Bench) -> Experiment:
    """A malformed DISCONNECT is answered with another, or skipped; a good one is neither."""
    effective: set[int] = set()

    async def is_accepted(sender: Session, candidate: int) -> bool:
        since = len(sender.packets)

        def has_reacted() -> bool:
            return sender.is_out or bool(sender.all(wire.Unsuback, since))

        sender.write(bench.encode(_FAREWELL, ReasonString=candidate))
        # A broker that closes with input unread resets the connection, and its answer is lost.
        if not sender.all(wire.Unsuback):
            await bench.watch.until(has_reacted, bench.target.slack)
        for seconds in (bench.target.slack, _SILENT_SECONDS + bench.target.slack):
            if not has_reacted():
                sender.send(wire.Unsubscribe(packet_id=1, topic_filter=bench.topic))
                await bench.watch.until(has_reacted, seconds)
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


def _leaving_in_bulk(bench: Bench) -> Experiment:
    """Where both end in a silent close: nothing in a malformed BULK is acted on."""
    tags: dict[int, bytes] = {}

    async def run(sender: Session, candidates: list[int]) -> None:
        for candidate in candidates:
            tags[candidate] = tag = bench.new_tag()
            bulk = wire.Bulk(packets=[wire.Publish(topic=bench.topic, payload=tag), _FAREWELL])
            sender.write(bench.encode(bulk, ReasonString=candidate))
        await bench.watch.until(lambda: sender.is_out, bench.target.slack)

    return Experiment(
        name=REASON_STRING,
        run=run,
        effective=lambda: [each for each, tag in tags.items() if bench.has_arrived(tag)],
        effect_is_proof=False,
        lag=bench.target.slack,
    )


def _acknowledging(bench: Bench) -> Experiment:
    """MESH-11 lets a neighbour send SUBACK, so only a malformed one may end the connection."""

    async def run(sender: Session, candidates: list[int]) -> None:
        suback = wire.Suback(packet_id=1, reason=wire.SubackReason.SUCCESS, reason_string="done")
        data = b"".join(bench.encode(suback, ReasonString=each) for each in candidates)
        await bench.settle(sender, data)

    return Experiment(name=REASON_STRING, run=run, effective=tuple, as_neighbour=True)
