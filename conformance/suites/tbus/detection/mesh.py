"""What a broker shows only to its neighbours. Posing as one is disruptive."""

from dataclasses import replace

from tbus.codec import wire

from .bench import Bench, Session, Stuck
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
from .packets import anything
from .publish_ids import new_requests, read_request, separator_in


async def find_server_reference(bench: Bench) -> None:
    """MESH-1: the second neighbour is told of the first."""
    async with bench.client(as_neighbour=True) as first:
        await bench.settle(first)
        async with bench.client(as_neighbour=True) as second:
            block = second.connack_block
    plausible = {SERVER_REFERENCE: lambda text: first.id.encode() in text, REASON_STRING: anything}
    entries = bench.framing.read(block, plausible, SERVER_REFERENCE)
    if SERVER_REFERENCE in entries:
        bench.findings.see(SERVER_REFERENCE, entries[SERVER_REFERENCE].id)


async def find_separator(bench: Bench) -> None:
    """MESH-5, MESH-7: a request that nobody takes is forwarded with the broker's id in front."""
    if not bench.findings.has(PACKET_ID):
        raise Stuck
    request = replace(new_requests(bench)[0], topic=bench.new_topic(), timeout=None)
    async with bench.client(as_neighbour=True) as neighbour, bench.client() as requester:
        requester.send(request)
        seen = await neighbour.expect(wire.Publish, lambda each: each.payload == request.payload)
    entry = read_request(bench, seen.block, request).get(DESTINATION) if seen else None
    if entry and (separator := separator_in(entry.value, bench.target.address.port, requester.id)):
        bench.findings.see(SEPARATOR, separator)


async def find_acknowledgement_ids(bench: Bench) -> None:
    """MESH-4, MESH-5: a neighbour's message gets a MSGACK, and its request a REQACK."""
    findings = bench.findings
    if not findings.has(PACKET_ID):
        raise Stuck
    number = bench.new_number()
    written = bench.written(number)
    async with bench.client(as_neighbour=True) as neighbour:
        neighbour.send(wire.Publish(topic=bench.topic, packet_id=number))
        if findings.has(DESTINATION):
            destination = f"{neighbour.id}{findings[SEPARATOR]}client"
            neighbour.send(replace(new_requests(bench)[0], response_destination=destination))
            await neighbour.expect(wire.Reqack)
            read_reqacks(bench, neighbour)
        if msgack := await neighbour.expect(wire.Msgack, lambda each: written in each.block):
            plausible = {MESSAGE_ID: written.__eq__, TOPIC: bench.topic.encode().__eq__}
            for name, entry in bench.framing.read(msgack.block, plausible, MESSAGE_ID).items():
                findings.see(name, entry.id)
        if findings.differs(MESSAGE_ID) and await _ignores_msgack(bench, neighbour):
            findings.doubt(MESSAGE_ID)


async def _ignores_msgack(bench: Bench, neighbour: Session) -> bool:
    """MESH-3: whether a stored message outlives a MSGACK with the ids that the broker writes."""
    if not (bench.findings.has(TIMEOUT) and bench.findings.has(TOPIC)):
        return False
    topic, tag = bench.new_topic(), bench.new_tag()
    async with bench.client() as sender:
        sender.send(wire.Publish(topic=topic, timeout=bench.target.item_life, payload=tag))
        seen = await neighbour.expect(wire.Publish, lambda each: each.payload == tag)
        if block := seen.block if seen else b"":
            # Only a Timeout can be beside the PacketId.
            written = block[1:3] if block[0] == bench.findings[PACKET_ID] else block[-2:]
            number = int.from_bytes(written, bench.findings[BYTE_ORDER])
            await bench.settle(neighbour, bench.encode(wire.Msgack(message_id=number, topic=topic)))
        await bench.collect(topic, sender)
    return bool(block) and bench.has_arrived(tag)
