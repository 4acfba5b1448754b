"""A connection as cases see it: send packets, and expect or rule out what comes back."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ..registry import Feature
from .base import TBusHarness
from .describe import describe
from .link import Link

P = TypeVar("P", bound=wire.Packet)

_SEGMENT_PAUSE = 0.01
_ONE_BYTE_LENGTHS = 0x80


class Peer:
    def __init__(self, harness: TBusHarness[Link], link: Link) -> None:
        self.harness = harness
        self.link = link
        self.name = link.name
        # Markers must go out in both priorities once priority traffic has.
        self.sent_priority = False
        self.may_have_stored = False

    def encode(self, *packets: wire.Packet | bytes) -> bytes:
        """The bytes of packets that this peer is about to send, whole or in pieces."""
        pieces = []
        for packet in packets:
            if isinstance(packet, bytes):
                pieces.append(packet)
            elif isinstance(packet, wire.Connect):
                pieces.append(self.link.login.connect(packet))
            else:
                self._note(packet)
                pieces.append(self.link.codec.encode(packet))
            if len(pieces[-1]) - 2 >= _ONE_BYTE_LENGTHS:
                self.harness.used.add(Feature.LONG_LENGTHS)
        return b"".join(pieces)

    def _note(self, packet: wire.Packet) -> None:
        used = self.harness.used
        if not isinstance(packet, wire.Bulk):
            self.harness.target.pace.add_to_backlog(is_message=isinstance(packet, wire.Publish))
        match packet:
            case wire.Publish():
                self.harness.published.append(packet)
                self.sent_priority |= packet.priority
                self.may_have_stored |= bool(packet.timeout)
                is_limit = packet.topic == wire.MEMORY_LIMIT_TOPIC
                used |= _features(packet.priority, packet.request, packet.response, is_limit)
            case wire.Bulk():
                used.add(Feature.BULK)
                for inner in packet.packets:
                    self._note(inner)
            case wire.Subscribe():
                used.add(Feature.SUBSCRIBE)
                if wire.WILDCARD in packet.topic_filter:
                    used.add(Feature.WILDCARD)
            case wire.Unsubscribe():
                used.add(Feature.UNSUBSCRIBE)
            case wire.Pingreq():
                used.add(Feature.PING)

    async def send(self, *packets: wire.Packet | bytes) -> None:
        """All in one write."""
        if len(packets) > 1 or self.harness.last_sent > self.harness.last_received:
            self.harness.used.add(Feature.JOINED_PACKETS)
        self.link.write(self.encode(*packets))

    async def send_cut(
        self, data: bytes, cuts: Iterable[int], pause: float = _SEGMENT_PAUSE
    ) -> None:
        """One write a piece, with a pause in which the broker reads it."""
        start = 0
        for cut in cuts:
            self.link.write(data[start:cut])
            start = cut
            await asyncio.sleep(pause)
        self.link.write(data[start:])

    async def wait_for(
        self, matches: Callable[[wire.Packet], bool], expected: str, within: float | None = None
    ) -> wire.Packet:
        return await self.harness.until(
            self.link, lambda: self.link.take(matches), f"{self.name} gets {expected}", within
        )

    async def _wait(
        self,
        matches: Callable[[wire.Packet], bool],
        kind: type[P],
        fields: dict[str, Any],
        within: float | None,
    ) -> wire.Packet:
        return await self.harness.until(
            self.link,
            lambda: self.link.take(matches),
            lambda: f"{self.name} gets {_wanted(kind, fields)}",
            within,
        )

    async def find(self, kind: type[P], *, within: float | None = None, **fields: Any) -> P:
        """The next packet of this kind with these fields. Others stay in the inbox."""
        matches = _having(kind, fields)
        found = self.link.take(matches) or await self._wait(matches, kind, fields, within)
        return cast(P, found)

    async def expect(self, kind: type[P], *, within: float | None = None, **fields: Any) -> P:
        """The next packet of this kind, which must have these fields."""
        matches = _having(kind, {})
        packet = self.link.take(matches) or await self._wait(matches, kind, fields, within)
        if not _having(kind, fields)(packet):
            raise Breach(f"{self.name} gets {_wanted(kind, fields)}", describe(packet), got=packet)
        return cast(P, packet)

    def unread(self, kind: type[P], **fields: Any) -> list[P]:
        return cast(list[P], list(filter(_having(kind, fields), self.link.inbox)))

    def rule_out(self, kind: type[P], **fields: Any) -> None:
        """Nothing of the sort has come. Means something only after a marker or a close."""
        for packet in self.unread(kind, **fields):
            raise Breach(
                f"{self.name} gets no {_wanted(kind, fields)}", describe(packet), got=packet
            )

    async def expect_close(self, within: float | None = None) -> None:
        link = self.link
        link.may_be_closed = True
        expected = f"the broker closes the connection of {self.name}"
        try:
            await self.harness.until(link, lambda: link.closed_by_server or None, expected, within)
        except Breach as breach:
            breach.observed = breach.observed.replace("no such packet", "no close")
            raise

    async def pause_for_close(self, seconds: float) -> None:
        """Give the broker a moment to close the connection, if it is going to."""
        await self.harness.poll(lambda: self.link.closed or None, seconds)

    async def ping(self) -> None:
        await self.send(wire.Pingreq())
        await self.expect(wire.Pingresp, within=wire.PING_SECONDS)


@cache
def _features(priority: bool, request: bool, response: bool, is_limit: bool) -> frozenset[Feature]:
    """The features that a PUBLISH depends on."""
    kinds = {
        Feature.DELIVERY: True,
        Feature.CONTENT: True,
        Feature.PRIORITY: priority,
        Feature.REQUESTS: request,
        Feature.RESPONSES: response,
        Feature.MEMORY_LIMIT: is_limit,
    }
    return frozenset(feature for feature, applies in kinds.items() if applies)


@contextlib.contextmanager
def about(sent: wire.Packet) -> Iterator[None]:
    """The expectations inside are for the answer to `sent`, which a failure will mark."""
    try:
        yield
    except Breach as breach:
        breach.sent = breach.sent or sent
        raise


def _having(kind: type[Any], fields: dict[str, Any]) -> Callable[[wire.Packet], bool]:
    if not fields:
        return lambda packet: isinstance(packet, kind)
    return lambda packet: (
        isinstance(packet, kind)
        and all(getattr(packet, name) == value for name, value in fields.items())
    )


def _wanted(kind: type[Any], fields: dict[str, Any]) -> str:
    blank = object.__new__(kind)
    for each in dataclasses.fields(kind):
        setattr(blank, each.name, fields.get(each.name))
    return describe(blank)
