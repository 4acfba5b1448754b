"""What a broker shows only to its neighbours. Simulating one is disruptive."""

from dataclasses import replace

from tbus.codec import wire

from ..probes.raw_packets import anything
from .cancel_ids import read_reqacks
from .findings import (
    BYTE_ORDER,
    DESTINATION,
    MESSAGE_ID,
    PACKET_ID,
    REASON_STRING,
    SEPARATOR,
    SERVER_REFERENCE,
    TIMEOUT,
    TOPIC,
)
from .prober import CannotProceed, Prober, Session
from .publish_ids import new_requests, read_request, separator_in


async def find_server_reference(prober: Prober) -> None:
    """MESH-1: the second neighbour is told of the first."""
    async with prober.client(as_neighbour=True) as first:
        await prober.settle(first)
        async with prober.client(as_neighbour=True) as second:
            block = second.connack_block
    plausible = {SERVER_REFERENCE: lambda text: first.id.encode() in text, REASON_STRING: anything}
    entries = prober.codec.read(block, plausible, SERVER_REFERENCE)
    if SERVER_REFERENCE in entries:
        prober.findings.see(SERVER_REFERENCE, entries[SERVER_REFERENCE].id)


async def find_separator(prober: Prober) -> None:
    """MESH-5, MESH-7: a request that nobody takes is forwarded with the broker's id in front."""
    if not prober.findings.has(PACKET_ID):
        raise CannotProceed
    request = replace(new_requests(prober)[0], topic=prober.new_topic(), timeout=None)
    async with prober.client(as_neighbour=True) as neighbour, prober.client() as requester:
        requester.send(request)
        seen = await neighbour.expect(wire.Publish, lambda each: each.payload == request.payload)
    entry = read_request(prober, seen.block, request).get(DESTINATION) if seen else None
    if entry and (separator := separator_in(entry.value, prober.target.address.port, requester.id)):
        prober.findings.see(SEPARATOR, separator)


async def find_acknowledgement_ids(prober: Prober) -> None:
    """MESH-4, MESH-5: a neighbour's message gets a MSGACK, and its request a REQACK."""
    findings = prober.findings
    if not findings.has(PACKET_ID):
        raise CannotProceed
    number = prober.new_number()
    written = prober.written(number)
    async with prober.client(as_neighbour=True) as neighbour:
        neighbour.send(wire.Publish(topic=prober.topic, packet_id=number))
        if findings.has(DESTINATION):
            destination = f"{neighbour.id}{findings[SEPARATOR]}client"
            neighbour.send(replace(new_requests(prober)[0], response_destination=destination))
            await neighbour.expect(wire.Reqack)
            read_reqacks(prober, neighbour)
        if msgack := await neighbour.expect(wire.Msgack, lambda each: written in each.block):
            plausible = {MESSAGE_ID: written.__eq__, TOPIC: prober.topic.encode().__eq__}
            for name, entry in prober.codec.read(msgack.block, plausible, MESSAGE_ID).items():
                findings.see(name, entry.id)
        if findings.differs(MESSAGE_ID) and await _ignores_msgack(prober, neighbour):
            findings.doubt(MESSAGE_ID)


async def _ignores_msgack(prober: Prober, neighbour: Session) -> bool:
    """MESH-3: whether a stored message outlives a MSGACK with the ids that the broker writes."""
    if not (prober.findings.has(TIMEOUT) and prober.findings.has(TOPIC)):
        return False
    topic, tag = prober.new_topic(), prober.new_tag()
    async with prober.client() as sender:
        sender.send(wire.Publish(topic=topic, timeout=prober.target.item_timeout, payload=tag))
        seen = await neighbour.expect(wire.Publish, lambda each: each.payload == tag)
        if block := seen.block if seen else b"":
            # Only a Timeout can be beside the PacketId.
            written = block[1:3] if block[0] == prober.findings[PACKET_ID] else block[-2:]
            number = int.from_bytes(written, prober.findings[BYTE_ORDER])
            await prober.settle(
                neighbour, prober.encode(wire.Msgack(message_id=number, topic=topic))
            )
        await prober.collect(topic, sender)
    return bool(block) and prober.has_arrived(tag)
