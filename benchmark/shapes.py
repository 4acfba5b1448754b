"""Shapes of traffic. Each is the same for every broker, apart from a random level of its topics."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tbus.spec.protocols.tbus.constants import GUARANTEED_BURST

from .checking import Expectation, Flow
from .clients import Client, Clients
from .driver import Driver
from .tape import STAMP, Tape

_TOPICS_A_LEVEL = 50


@dataclass(frozen=True)
class Shape:
    """Each subscriber gets every message. A request goes to its publisher's own responder."""

    summary: str
    unit: Literal["messages", "requests"] = "messages"
    publishers: int = 1
    subscribers: int = 4
    topics: int = 2000  # of each publisher
    sizes: Sequence[int] = range(16, 257)
    window: int = GUARANTEED_BURST  # a broker may drop what exceeds it (MSG-3)
    loop: int = 8192  # how many packets a publisher sends before it repeats them
    churn: int = 0

    def set_up(self, clients: Clients) -> Driver:
        assert self.window < self.loop  # or a stamp could mean two packets
        flows = self._requests if self.unit == "requests" else self._messages
        return Driver(clients, dict(flows(clients)), self.window, self.churn)

    def _messages(self, clients: Clients) -> Iterator[tuple[Flow, Client]]:
        speaker = clients.speaker
        everything = clients.topic("data", speaker.wildcard)
        subscribers = [clients.connect(everything) for _ in range(self.subscribers)]
        for number in range(self.publishers):
            messages = list(self.contents(clients, number))
            flow = Flow(Tape(speaker.published(*each) for each in messages))
            tape = flow.tape
            if speaker.delivered(*messages[0]) != tape[0]:
                tape = Tape(speaker.delivered(*each) for each in messages)
            for subscriber in subscribers:
                subscriber.checker.expectations[number] = Expectation(flow, "message", tape)
            yield flow, clients.connect()

    def _requests(self, clients: Clients) -> Iterator[tuple[Flow, Client]]:
        speaker = clients.speaker
        for number in range(self.publishers):
            back = clients.topic("back", number)
            requester = clients.connect(back)
            responder = clients.connect(clients.topic("data", number, speaker.wildcard))
            exchanges = (
                speaker.exchange(topic, back, place, payload)
                for place, (topic, payload) in enumerate(self.contents(clients, number))
            )
            sent, asked, answers, answered = map(Tape, zip(*exchanges, strict=True))
            flow = Flow(sent)
            responder.checker.expectations[number] = Expectation(flow, "request", asked, answers)
            requester.checker.expectations[number] = Expectation(flow, "response", answered)
            yield flow, requester

    def contents(self, clients: Clients, flow: int) -> Iterator[tuple[str, bytes]]:
        """The topic and the payload of each packet of a loop."""
        chance = random.Random(flow)
        names = [
            clients.topic("data", flow, *divmod(each, _TOPICS_A_LEVEL))
            for each in range(self.topics)
        ]
        topics = [names[place % self.topics] for place in range(self.loop)]
        chance.shuffle(topics)
        for place, topic in enumerate(topics):
            size = chance.choice(self.sizes)
            yield topic, STAMP.pack(flow, place) + chance.randbytes(size - STAMP.size)


_TOPICS = Shape("2,000 topics to four wildcard subscribers, 16 to 256 bytes")
SHAPES = {
    "topics": _TOPICS,
    "churn": replace(
        _TOPICS, summary="the same, while a subscription comes and goes in each 1,000", churn=1000
    ),
    "sizes": Shape(
        "2,000 topics to four wildcard subscribers, 16 bytes to 64 KiB",
        # Half are small, and a few are large.
        sizes=(*range(16, 257, 5), *range(300, 4000, 90), *range(8 << 10, 65 << 10, 8 << 10)),
        window=64,
        loop=2000,
    ),
    "requests": Shape(
        "requests on 100 topics to one responder, 16 to 256 bytes",
        "requests",
        topics=100,
        window=500,
        loop=2048,
    ),
    "new-topics": Shape(
        "300,000 topics in turn to four wildcard subscribers", topics=300_000, loop=300_000
    ),
    "crowd": Shape(
        "100 publishers to 100 wildcard subscribers",
        publishers=100,
        subscribers=100,
        topics=20,
        window=20,
        loop=128,
    ),
}
DEFAULT_SHAPES = "topics", "churn", "sizes", "requests"
