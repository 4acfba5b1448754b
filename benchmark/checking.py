"""Holds every byte that a client receives to what was sent.

What arrives is first compared with a tape of the expected packets, many at a time. Only a packet
that differs is decoded, since a broker may spell the same message in another way. If it means the
same, its spelling goes on the tape for the next round. Otherwise the stamp in its payload tells a
repeated, an early and a damaged message apart.
"""

from dataclasses import dataclass, field

from tbus.common.text import quote

from .speaker import BrokerFault, Message, Signal, Speaker
from .tape import STAMP, Tape

_LARGEST_PACKET = 16 << 20


@dataclass(eq=False)
class Flow:
    """What one client publishes, and those who must get all of it."""

    tape: Tape
    expectations: list["Expectation"] = field(default_factory=list)
    sent: int = 0

    @property
    def delivered(self) -> int:
        return min(each.count for each in self.expectations)


class Expectation:
    """One client's copy of a flow. With `responses`, the client answers each packet."""

    def __init__(self, flow: Flow, noun: str, tape: Tape, responses: Tape | None = None) -> None:
        self.flow, self.noun = flow, noun
        self.count = 0  # how many have come without a gap
        self._tape, self._responses = tape, responses
        self._early: set[int] = set()  # the numbers that came after a gap
        self._respelled: dict[int, tuple[bytes, bytes]] = {}
        flow.expectations.append(self)

    def match(self, data: memoryview, answers: list[bytes]) -> int:
        """Take the expected packets with which `data` begins, and give their size."""
        if self._early:
            return 0
        count, size = self._tape.match(self.count, self.flow.sent - self.count, data)
        if self._responses and count:
            answers.append(self._responses.cut(self.count, self.count + count))
        self.count += count
        return size

    def accept(self, message: Message, frame: bytes, speaker: Speaker) -> bytes:
        """Take one decoded packet, and give the answer to it."""
        place, loop = STAMP.unpack_from(message.payload)[1], len(self._tape)
        number = self.flow.sent - 1 - (self.flow.sent - 1 - place) % loop  # its latest sending
        if number < 0:
            raise _stray(message)
        response = self._responses[place] if self._responses else b""
        if frame != self._tape[place]:
            expected = speaker.read(self._tape[place])
            assert isinstance(expected, Message)
            if message != expected:
                raise BrokerFault(f"damaged {self._name(number)}: {_change(expected, message)}")
            response = message.response or response
            self._respelled[place] = frame, response
        if number < self.count or number in self._early:
            raise BrokerFault(f"delivered {self._name(number)} twice")
        # MSG-3 orders messages. No rule orders requests or responses.
        if self.noun == "message" and self._early and number == self.count:
            raise BrokerFault(
                f"reordered messages: {self._name(number)} came after "
                f"{self._name(max(self._early))}"
            )
        self._early.add(number)
        while self.count in self._early:
            self._early.remove(self.count)
            self.count += 1
        return response

    def learn(self) -> None:
        """Expect the broker's own spelling from now on."""
        if seen := self._respelled:
            self._tape = _with(self._tape, {place: each[0] for place, each in seen.items()})
            if self._responses:
                changes = {place: each[1] for place, each in seen.items()}
                self._responses = _with(self._responses, changes)
            seen.clear()

    def loss(self) -> str | None:
        """What was passed over, if later packets have come."""
        if not self._early:
            return None
        reached = max(self._early) + 1
        lost = reached - self.count - len(self._early)
        return f"lost {lost:,} of {reached:,} {self.noun}s, first {self._name(self.count)}"

    def _name(self, number: int) -> str:
        return f"{self.noun} {number + 1:,}"


class Checker:
    """All that one client receives."""

    def __init__(self, speaker: Speaker) -> None:
        self.expectations: dict[int, Expectation] = {}  # by the number of their flow
        self.acks = 0
        self.unfinished = b""
        self._speaker = speaker
        self._latest: Expectation | None = None

    def feed(self, data: bytes, advanced: set[Flow]) -> bytes:
        """Add the flows that `data` belongs to to `advanced`, and give the client's answer."""
        answers: list[bytes] = []
        self.unfinished = self._take(self.unfinished + data, advanced, answers)
        return b"".join(answers)

    def _take(self, data: bytes, advanced: set[Flow], answers: list[bytes]) -> bytes:
        at, view = 0, memoryview(data)
        while at < len(data):
            if self._latest and (size := self._latest.match(view[at:], answers)):
                advanced.add(self._latest.flow)
                at += size
                continue
            end = self._speaker.frame_end(data, at)
            if end - at > _LARGEST_PACKET:
                raise BrokerFault(f"began a packet of {end - at:,} bytes, which nobody sent")
            if not at < end <= len(data):
                break
            frame, at = data[at:end], end
            match self._speaker.read(frame):
                case Message() as message:
                    self._latest = self._expectation_of(message)
                    answers.append(self._latest.accept(message, frame, self._speaker))
                    advanced.add(self._latest.flow)
                case bytes() as enclosed if self._take(enclosed, advanced, answers):
                    raise BrokerFault("sent a packet that encloses a cut-off one")
                case Signal.ACK:
                    self.acks += 1
        return data[at:]

    def _expectation_of(self, message: Message) -> Expectation:
        flow = STAMP.unpack_from(message.payload)[0] if len(message.payload) >= STAMP.size else -1
        if flow not in self.expectations:
            raise _stray(message)
        return self.expectations[flow]


def _with(tape: Tape, changes: dict[int, bytes]) -> Tape:
    return Tape(changes.get(place, packet) for place, packet in enumerate(tape))


def _stray(message: Message) -> BrokerFault:
    where = f" on {quote(message.topic)}" if message.topic is not None else ""
    return BrokerFault(f"delivered a damaged or a stray packet{where}: {quote(message.payload)}")


def _change(sent: Message, got: Message) -> str:
    if sent.topic != got.topic:
        return f"its topic {quote(sent.topic or '')} became {quote(got.topic or '')}"
    if sent.marks != got.marks:
        return "its flags or its packet id changed"
    if len(sent.payload) != len(got.payload):
        return f"its payload of {len(sent.payload):,} bytes came as {len(got.payload):,}"
    at = next(at for at, byte in enumerate(sent.payload) if byte != got.payload[at])
    return f"byte {at:,} of its payload, {sent.payload[at]:#04x}, came as {got.payload[at]:#04x}"
