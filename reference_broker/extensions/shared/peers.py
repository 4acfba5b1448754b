"""The notes between brokers that have this extension (SHARE-12 to SHARE-15).

Each broker tells its peers how many members it has in each group. The broker that a job is
published on then chooses for the whole mesh, and says in notes just before the PUBLISH which
groups the peer is to serve. It keeps the job until the peer has taken it, or hands it back.
The PUBLISH itself is unchanged, and a neighbour that has not said hello gets no notes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX, Note, Verb

from ...core.connection import Connection, Routes
from ...core.context import Context
from ...core.lifecycle import Refusal
from ...core.limits import RECORD_SIZE
from .groups import Location, Subscribers, why_invalid
from .jobs import Assignment


@dataclass(slots=True)
class Instructions:
    """What a peer has said of its next PUBLISH."""

    routes: Routes  # the link's, put aside so that this PUBLISH is decoded
    skipped: set[str] = field(default_factory=set)
    numbers: dict[str, int] = field(default_factory=dict)  # of the groups to serve
    is_exclusive: bool = False
    is_repeat: bool = False
    size: int = 0

    def is_for(self, group: str) -> bool:
        """A group that the peer does not name is one that it has not heard of yet."""
        if self.is_exclusive or "" in self.skipped:
            return group in self.numbers
        return group not in self.skipped


@dataclass(slots=True)
class _Peer:
    groups: set[str] = field(default_factory=set)  # in which it has members
    assignments: dict[int, Assignment] = field(default_factory=dict)  # that it may yet hand back
    last_number: int = 0
    instructions: Instructions | None = None


class Peers:
    def __init__(self, context: Context, subscribers: Subscribers) -> None:
        self._context = context
        self._subscribers = subscribers
        self._peers: dict[Connection, _Peer] = {}
        self._groups_size = self._messages_size = 0
        self.on_joined: Callable[[str, Connection], None] = lambda group, link: None
        self.on_taken: Callable[[Assignment], None] = lambda assignment: None
        self.on_returned: Callable[[list[Assignment]], None] = lambda assignments: None
        subscribers.on_recounted.append(
            lambda group, location: self._advertise(self._peers, group, location)
        )

    def __contains__(self, link: Connection) -> bool:
        return link in self._peers

    def greet(self, link: Connection) -> None:
        self.tell(link, Note(Verb.HELLO))

    def tell(self, link: Connection, note: Note) -> None:
        if link.state != "closed":
            link.send_control(self.encode(note))

    def encode(self, *notes: Note) -> bytes:
        encode = self._context.codec.encode
        return b"".join(
            encode(wire.Subscribe(packet_id=1, topic_filter=each.as_filter())) for each in notes
        )

    def assign(self, assignment: Assignment) -> Note:
        """Remember an assignment that is about to go to a peer, and give the note that says so."""
        peer, size = self._peers[assignment.taker], _size_of(assignment)
        if self._messages_size + size > (limit := self._context.settings.max_total):
            why = f"messages that neighbors have yet to take are over the limit of {limit} bytes"
            self._context.note_refusal("message not kept", id=assignment.taker.id, why=why)
        else:
            assignment.number = peer.last_number = peer.last_number + 1
            peer.assignments[assignment.number] = assignment
            self._messages_size += size
        return Note(Verb.TAKE, assignment.number, assignment.group)

    def forget(self, assignment: Assignment) -> None:
        if (peer := self._peers.get(assignment.taker)) and peer.assignments.pop(
            assignment.number, None
        ):
            self._messages_size -= _size_of(assignment)

    def take_instructions(self, link: Connection) -> Instructions | None:
        """Those for the PUBLISH that has just come."""
        if (peer := self._peers.get(link)) is None or (instructions := peer.instructions) is None:
            return None
        link.routes, peer.instructions = instructions.routes, None
        return instructions

    def hand_back(self, link: Connection, instructions: Instructions) -> None:
        """Tell the peer for which groups no member here took the job."""
        while instructions.numbers:
            self.tell(link, Note(Verb.BACK, instructions.numbers.popitem()[1]))

    def heard(self, link: Connection, note: Note) -> None:
        if (peer := self._peers.get(link)) is None:
            if note.verb == Verb.HELLO:
                self._add_peer(link)
            return
        match note.verb:
            case Verb.SKIP | Verb.TAKE | Verb.ONLY | Verb.AGAIN:
                self._add_instruction(link, peer, note)
            case Verb.TOOK | Verb.BACK if assignment := peer.assignments.get(note.number):
                self.forget(assignment)
                if note.verb == Verb.TOOK:
                    self.on_taken(assignment)
                    return
                if assignment.group in peer.groups:  # it has members, and none that can take this
                    assignment.job.refused.add(link)
                self.on_returned([assignment])
            case Verb.MEMBERS | Verb.AWAY if self._is_group(note.group):
                self._count(link, peer, note)

    def closed(self, link: Connection) -> None:
        if (peer := self._peers.get(link)) is None:
            return
        for group in list(peer.groups):
            self._count(link, peer, Note(Verb.MEMBERS, 0, group))
        assignments = list(peer.assignments.values())
        for assignment in assignments:
            self.forget(assignment)
        del self._peers[link]
        self.on_returned(assignments)

    def _add_peer(self, link: Connection) -> None:
        self._peers[link] = _Peer()
        if link.dialed is None:
            self.greet(link)
        for group in self._subscribers.groups.values():
            if location := group.locations.get(None):
                self._advertise((link,), group.filter, location)

    def _advertise(self, links: Iterable[Connection], group: str, location: Location) -> None:
        for link in links:
            self.tell(
                link, Note(Verb.AWAY if location.is_away else Verb.MEMBERS, location.count, group)
            )

    def _is_group(self, text: str) -> bool:
        return text.startswith(SHARE_PREFIX) and why_invalid(text) is None

    def _count(self, link: Connection, peer: _Peer, note: Note) -> None:
        name, limit = note.group, self._context.settings.max_total
        size, before = RECORD_SIZE + len(name), 0
        if name in peer.groups:
            before = self._subscribers.groups[name].locations[link].count
        elif self._groups_size + size > limit:
            why = f"the groups of neighbors are over the limit of {limit} bytes"
            self._context.note_refusal("group ignored", id=link.id, filter=name[:200], why=why)
            return
        self._groups_size += size * (bool(note.number) - bool(before))
        (peer.groups.add if note.number else peer.groups.discard)(name)
        self._subscribers.set_location(name, link, note.number, note.verb == Verb.AWAY)
        if note.number > before:
            self.on_joined(name, link)

    def _add_instruction(self, link: Connection, peer: _Peer, note: Note) -> None:
        if peer.instructions is None:
            peer.instructions, link.routes = Instructions(link.routes), {}
        instructions, limit = peer.instructions, self._context.settings.max_total
        instructions.size += RECORD_SIZE + len(note.group)
        if instructions.size > limit:
            raise Refusal(f"the notes on one PUBLISH are over the limit of {limit} bytes")
        if note.verb == Verb.SKIP:
            instructions.skipped.add(note.group)
        elif note.verb == Verb.TAKE:
            instructions.numbers[note.group] = note.number
        instructions.is_exclusive |= note.verb == Verb.ONLY
        instructions.is_repeat |= note.verb == Verb.AGAIN


def _size_of(assignment: Assignment) -> int:
    """What a message counts as. A request is counted where it is kept."""
    packet = assignment.job.packet
    if packet is None or packet.request:
        return 0
    return RECORD_SIZE + len(packet.topic or "") + len(packet.payload)
