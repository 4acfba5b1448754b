"""Hands each message to the computations that it concerns."""

from weakref import WeakSet

from tbus.codec import wire

from ...core.connection import Connection
from ...core.context import Context
from ...core.topics import FilterIndex
from .computation import Computation
from .extraction import Extraction
from .payloads import Payload
from .repeats import Repeats

_LINK_LOST = (
    "the link to a broker that supplied readings is lost, and later results leave out what is"
    " published there until it is back"
)


class Inputs:
    def __init__(self, context: Context, extraction: Extraction) -> None:
        self._extraction = extraction
        self._index: FilterIndex[Computation] = FilterIndex(context.routes.note_filter)
        self._routes = context.routes
        self._repeats = Repeats(context)
        self._supplied: dict[Connection, WeakSet[Computation]] = {}  # by neighbour

    def add(self, computation: Computation) -> None:
        self._routes.tell_topics_apart()  # a `+` picks among the topics of a source
        for source in computation.expression.sources():
            self._index.add(source, computation)

    def remove(self, computation: Computation) -> None:
        self._routes.tell_topics_apart(-1)
        for source in computation.expression.sources():
            self._index.remove(source, computation)

    def concerns(self, topic: str) -> bool:
        return bool(self._index.match(topic))

    def feed(self, sender: Connection, topic: str, packet: wire.Publish) -> bool:
        """Whether the topic concerns any computation."""
        is_relayed = sender.state == "neighbor"
        is_repeat = is_relayed and self._repeats.is_repeat(sender, topic, packet)
        if not (candidates := self._index.match(topic)):
            return False
        levels = topic.split(wire.LEVEL_SEPARATOR)
        takers = [each for each in candidates if each.expression.matches(levels)]
        if takers and not is_repeat:
            if is_relayed:
                if sender not in self._supplied:
                    self._supplied[sender] = WeakSet()
                self._supplied[sender].update(takers)
            self._distribute(topic, packet.payload, takers)
        return bool(takers)

    def forget(self, connection: Connection) -> None:
        self._repeats.forget(connection)
        for computation in self._supplied.pop(connection, ()):
            if computation.buffer:
                computation.subscribers.announce(_LINK_LOST)

    def _distribute(self, topic: str, data: bytes, takers: list[Computation]) -> None:
        payload = Payload(topic, data)
        by_extractor: dict[str, list[Computation]] = {}
        for taker in takers:
            if taker.is_stopped:  # it has just given way to another
                continue
            if name := taker.expression.extractor:
                by_extractor.setdefault(name, []).append(taker)
            elif taker.expression.texts:
                taker.take_text(topic, data)
            else:
                taker.take(topic, payload.number(taker.expression.path))
        for name, waiting in by_extractor.items():
            self._extraction.submit(name, topic, data, waiting)
