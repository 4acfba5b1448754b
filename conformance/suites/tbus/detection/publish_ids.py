"""The properties of PUBLISH: PacketId, ResponseDestination and Timeout."""

import re

from tbus.codec import wire

from ..probes.raw_packets import Entry, anything
from .findings import DESTINATION, PACKET_ID, TIMEOUT
from .prober import CannotProceed, Prober, Session
from .scan import Experiment, find_id

_COPIES = 3  # REQ-10: a request may go to one subscriber only, perhaps not ours


def new_requests(prober: Prober) -> list[wire.Publish]:
    """A few for the watcher, of which it should get at least one."""
    # One without a Timeout may end at any moment.
    timeout = prober.target.item_timeout if prober.findings.has(TIMEOUT) else None
    return [
        wire.Publish(
            request=True,
            topic=prober.topic,
            packet_id=prober.new_number(),
            timeout=timeout,
            payload=prober.new_tag(),
        )
        for _ in range(_COPIES)
    ]


def number_of(request: wire.Publish) -> int:
    assert request.packet_id is not None
    return request.packet_id


def read_request(prober: Prober, block: bytes, request: wire.Publish) -> dict[str, Entry]:
    """Record and return the properties with which `request` was passed on."""
    written = prober.written(number_of(request))
    plausible = {PACKET_ID: written.__eq__, DESTINATION: bool, TIMEOUT: anything}
    entries = prober.codec.read(block, plausible, PACKET_ID, DESTINATION)
    for name, entry in entries.items():
        prober.findings.see(name, entry.id)
    return entries


def separator_in(destination: bytes, port: int, client_id: str) -> str | None:
    """What stands between `ip:port` and the client id. Behind a proxy, the port is another."""
    text = destination.decode(errors="replace")
    for digits in (str(port), "[0-9]+"):
        form = rf"(?:\[.*?\]|[\w.:-]*?):{digits}([^0-9].*){re.escape(client_id)}"
        if match := re.fullmatch(form, text, re.DOTALL):
            return match[1]
    return None


async def find_packet_id(prober: Prober) -> None:
    """REQ-1: under the right id, a request arrives with its number."""
    effective: set[int] = set()

    async def run(sender: Session, candidates: list[int]) -> None:
        tries = [(each, request) for each in candidates for request in new_requests(prober)]
        data = b"".join(prober.encode(request, PacketId=each) for each, request in tries)
        await prober.settle(sender, data)
        for candidate, request in tries:
            seen = prober.has_arrived(request.payload) and prober.delivery(request.payload)
            if seen and prober.written(number_of(request)) in seen.block:
                effective.add(candidate)

    await find_id(prober, Experiment(name=PACKET_ID, run=run, effective=lambda: effective))


async def find_destination(prober: Prober) -> None:
    """REQ-1: the broker adds it to a request. REQ-2: it reads it in the response."""
    findings = prober.findings
    if not findings.has(PACKET_ID):
        raise CannotProceed
    async with prober.client() as requester:
        requests = new_requests(prober)
        await prober.settle(requester, b"".join(map(prober.encode, requests)))
        for request in requests:
            seen = prober.delivery(request.payload)
            if seen and (entry := read_request(prober, seen.block, request).get(DESTINATION)):
                break
        else:
            raise CannotProceed
        port = prober.target.address.port
        findings.guessed_separator = separator_in(entry.value, port, requester.id)
        if findings.differs(DESTINATION):
            response = wire.Publish(
                response=True,
                packet_id=request.packet_id,
                response_destination=entry.value.decode(errors="replace"),
            )
            prober.watcher.send(response)
            if not await requester.expect(wire.Publish, lambda each: "response" in each.flags):
                findings.doubt(DESTINATION)


async def find_timeout(prober: Prober) -> None:
    """STORE-1: under the right id, a message is stored. It is collected at once."""
    effective: set[int] = set()

    async def run(sender: Session, candidates: list[int]) -> None:
        topic, life = prober.new_topic(), prober.target.item_timeout
        tries = {
            each: wire.Publish(topic=topic, timeout=life, payload=prober.new_tag())
            for each in candidates
        }
        data = b"".join(prober.encode(item, Timeout=each) for each, item in tries.items())
        if await prober.settle(sender, data):
            await prober.collect(topic, sender)
        for candidate, item in tries.items():
            if prober.has_arrived(item.payload) and (seen := prober.delivery(item.payload)):
                effective.add(candidate)
                if entry := prober.codec.read(seen.block, {TIMEOUT: anything}).get(TIMEOUT):
                    prober.findings.see(TIMEOUT, entry.id)

    await find_id(prober, Experiment(name=TIMEOUT, run=run, effective=lambda: effective))
