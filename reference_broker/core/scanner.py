"""What the broker reads of packets that have a route. `_speedups.c` does the same, faster."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from tbus.codec import wire

from .connection import RouteKey
from .routes import Regions

# A key, or None for packets that can have no route, and where those packets start and stop.
Run = tuple[RouteKey | None, int, int]
# Its PacketId, Timeout and topic, the packet with the ResponseDestination, and where it ended.
StampedRequest = tuple[int, int | None, bytes, bytes, int]
Response = tuple[str, int, int]  # its ResponseDestination and PacketId, and where it ends
TALLY_UNIT = 1 << 40  # one number holds a topic's packets, in these units, and their bytes
_MOST_KNOWN_HEADS, _LONGEST_KNOWN_HEAD = 32_768, 256


class Scanner:
    def __init__(self, codec: wire.Codec, regions: Regions) -> None:
        self._codec, self._regions = codec, regions
        self._request, self._response = _flag(codec, "request"), _flag(codec, "response")

    def runs(self, data: bytes, start: int, max_packet: int) -> Iterable[Run]:
        """Whole packets, in runs with equal keys. It may stop early, behind a run without a key.

        A message's key holds its flags, its properties and its topic's region. A request's leaves
        out the properties, and a response's the region too.
        """
        heads, end = self._codec.scan(data, start, max_packet)
        run_key, known = None, self._regions.keys.get
        for head, first, stop in heads:
            key = known(head) or self._key(head)
            if key != run_key and first > start:
                yield run_key, start, first
                start = first
            if key is None:  # at once, since such a packet can change the regions
                yield None, first, stop
                start = stop
            run_key = key
        if end > start:
            yield run_key, start, end

    def requests(
        self, data: bytes, start: int, stop: int, destination: str
    ) -> list[StampedRequest]:
        """Those of a run, up to the first that is malformed or has more than the usual."""
        stamped = []
        for packet, end in self._plain_packets(data, start, stop):
            if packet.response_destination is not None:
                break
            assert packet.packet_id is not None and packet.topic is not None
            packet.response_destination = destination
            frame = self._codec.encode(packet)
            stamped.append((packet.packet_id, packet.timeout, packet.topic.encode(), frame, end))
        return stamped

    def responses(self, data: bytes, start: int, stop: int) -> list[Response]:
        """Those of a run, up to the first that is malformed or uses an extension."""
        return [
            (packet.response_destination or "", packet.packet_id or 0, end)
            for packet, end in self._plain_packets(data, start, stop)
        ]

    def tally(self, data: bytes, start: int, stop: int, by_topic: dict[bytes, int]) -> int:
        """Add a run of messages or requests to `by_topic`, and say how many there are."""
        count, frame_end = 0, self._codec.frame_end
        for head, at, last in self._codec.scan(data[start:stop], 0, stop - start)[0]:
            topic, packets, size = self._split(head)[0], 0, last - at
            while at < last:
                packets, at = packets + 1, frame_end(data, start + at) - start
            by_topic[topic] = by_topic.get(topic, 0) + packets * TALLY_UNIT + size
            count += packets
        return count

    def _key(self, head: bytes) -> RouteKey | None:
        if not head:
            return None
        if head[0] & self._response:
            return head[:1], b""
        regions, (topic, properties) = self._regions, self._split(head)
        if not topic or regions.wildcard in topic or not (topic.isascii() or _is_text(topic)):
            return None
        if head[0] & self._request:
            return head[:1], regions.of(topic)
        key = head[:1] + properties, regions.of(topic)
        if len(head) <= _LONGEST_KNOWN_HEAD:
            if len(regions.keys) >= _MOST_KNOWN_HEADS:
                regions.keys.clear()
            regions.keys[head] = key
        return key

    def _split(self, head: bytes) -> tuple[bytes, bytes]:
        size, width = (head[1], 1) if head[1] < 0x80 else self._codec.decode_varint(head[1:5])
        end = 1 + width + size
        return head[1 + width : end], head[end:]

    def _plain_packets(self, data: bytes, at: int, stop: int) -> Iterator[tuple[wire.Publish, int]]:
        with contextlib.suppress(wire.MalformedPacket):
            while at < stop:
                packet, at = self._codec.decode_at(data, at)
                if type(packet) is not wire.Publish:
                    return
                yield packet, at


def _is_text(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _flag(codec: wire.Codec, name: str) -> int:
    members: dict[str, Any] = {"packet_id": 1, "response_destination": ""}
    members |= {name: True, "topic": None if name == "response" else ""}
    return codec.encode(wire.Publish(**members))[0] ^ codec.encode(wire.Publish(topic=""))[0]


def native_scanner(codec: wire.Codec, regions: Regions) -> Scanner | None:
    """The scanner in C, if it was built. It learns the dialect from packets that `codec` writes."""
    try:
        speedups = importlib.import_module(f"{__package__}._speedups")
    except ImportError:
        return None
    if len(fields(wire.Publish)) != speedups.PUBLISH_FIELDS:
        return None  # the schema has been changed

    def property_of(**member: Any) -> bytes:
        """Its id and its value, which stand behind the header and two lengths."""
        return codec.encode(wire.Publish(topic="", **member))[4:]

    scanner: Scanner = speedups.Scanner(
        regions,
        separator=regions.separator,
        wildcard=regions.wildcard,
        system_prefix=regions.system_prefix,
        publish=codec.encode(wire.Publish(topic=""))[0],
        request=_flag(codec, "request"),
        response=_flag(codec, "response"),
        priority=_flag(codec, "priority"),
        timeout=property_of(timeout=0)[0],
        destination=property_of(response_destination="")[0],
        packet_id=property_of(packet_id=0)[0],
        is_little_endian=property_of(packet_id=1)[1] == 1,
        is_high_first=codec.encode_varint(0x80)[-1] == 0,
    )
    return scanner
