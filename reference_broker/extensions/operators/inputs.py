"""Hands each message to the computations that it concerns."""

from collections import OrderedDict

from tbus.spec.extensions.operators.syntax import LONGEST_NUMBER, read_number

from ... import wire
from ...core.connection import Connection
from ...core.timers import Timers
from ...core.topics import FilterIndex
from .computation import Computation
from .extraction import Extraction

_REMEMBERED_OFFERS = 16_384  # well below the number of PacketIds, which are used again


class Inputs:
    def __init__(self, timers: Timers, extraction: Extraction) -> None:
        self._timers = timers
        self._extraction = extraction
        self._index: FilterIndex[Computation] = FilterIndex()
        self._offers: OrderedDict[int, float] = OrderedDict()  # until when each may come again

    def add(self, computation: Computation) -> None:
        for source in computation.expression.sources():
            self._index.add(source, computation)

    def remove(self, computation: Computation) -> None:
        for source in computation.expression.sources():
            self._index.remove(source, computation)

    def feed(self, sender: Connection, topic: str, packet: wire.Publish) -> bool:
        """Whether the topic concerns any computation."""
        if not (candidates := self._index.match(topic)):
            return False
        levels = topic.split(wire.LEVEL_SEPARATOR)
        takers = [each for each in candidates if each.expression.matches(levels)]
        if takers and not self._is_offered_again(sender, packet):
            self._distribute(topic, packet.payload, takers)
        return bool(takers)

    def _distribute(self, topic: str, payload: bytes, takers: list[Computation]) -> None:
        value = read_number(payload[: LONGEST_NUMBER + 1].decode("latin-1"))
        by_extractor: dict[str, list[Computation]] = {}
        for taker in takers:
            if name := taker.expression.extractor:
                by_extractor.setdefault(name, []).append(taker)
            elif taker.expression.texts:
                taker.take_text(topic, payload)
            elif value is not None:
                taker.take(topic, value)
        for name, waiting in by_extractor.items():
            self._extraction.submit(name, topic, payload, waiting)

    def _is_offered_again(self, sender: Connection, packet: wire.Publish) -> bool:
        """OP-16: a neighbour sends what it has stored once more for each SUBSCRIBE (MESH-6)."""
        if sender.state != "neighbor" or packet.packet_id is None:
            return False
        key = hash((sender.id, packet.packet_id, packet.topic, packet.payload))
        now = self._timers.now
        if self._offers.get(key, now) > now:
            return True
        self._offers[key] = now + packet.timeout + 1 if packet.timeout else float("inf")
        self._offers.move_to_end(key)
        if len(self._offers) > _REMEMBERED_OFFERS:
            self._offers.popitem(last=False)
        return False
