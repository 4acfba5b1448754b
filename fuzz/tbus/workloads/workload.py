"""What every workload does: connect, send a batch, and wait for as long as there is progress."""

import asyncio
import errno
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tbus.codec import wire
from tbus.common.address import Address
from tbus.conformance.engine.outcome import Breach, Inconclusive, ServerFull, Skip, Symptom
from tbus.conformance.suites.tbus.harness.bus import KEEP_ALIVE
from tbus.conformance.suites.tbus.harness.describe import describe
from tbus.conformance.suites.tbus.harness.values import filler
from tbus.conformance.transport.credentials import conceal
from tbus.conformance.transport.dialing import dial
from tbus.conformance.transport.trace import Endpoints, EventKind

from ...engine.outcome import Violation
from ..oracle import endings
from ..oracle.session import Session
from ..script import Op, Option, Step, spelled_out
from .comparing import check_same, wrong
from .stream import MARKER, Stream

P = TypeVar("P", bound=wire.Packet)
T = TypeVar("T")

_LONG_LIFE = 3600
_MOST_STORED = 400  # at once, which leaves room below the default limit
_MOST_RECORDED = 8 << 20
_ENOUGH_ROUNDS = 10
_SHORTEST_STALL_LIMIT = 0.3
_BYTES_A_SECOND = 1 << 20  # that the slowest broker moves
_MOST_BYTE_SECONDS = 4
_REFUSED = wire.ConnackReason


class Workload:
    def __init__(self, session: Session, step: Step) -> None:
        self.session, self.step, self.target = session, step, session.target
        self.codec = session.codec
        self.address: Address = session.address
        self.streams: list[Stream] = []
        self.bytes_sent = 0
        self._bytes_recorded = 0
        self.began = time.monotonic()
        self.life = _LONG_LIFE if self.target.launcher else session.item_timeout
        self.most_stored = _MOST_STORED if self.target.disruptive else session.mode.most_stored
        self._prefix = session.topic("")
        self._serials = itertools.count(1)
        self._witnesses: dict[Address, Stream] = {}
        self._packets_ahead = self._bytes_ahead = 0
        session.tell(f"{step.op} {step.how}")

    # The step

    def has(self, option: Option) -> bool:
        return option in self.step.options

    def choose(self, table: Mapping[str, T], name: str | None = None) -> T:
        name = self.step.how if name is None else name
        if name not in table:
            raise Skip(f"this release knows no {name!r} in a {self.step.op} step")
        return table[name]

    def tell(self, line: str) -> None:
        details = [str(each) for each in self.step.options]
        details += [f"payloads of {self.step.size:,} bytes"] * bool(self.step.size)
        details += [f"under {self.step.name!a}"] * (self.step.name != "a")
        self.session.story[-1] = line + f" ({', '.join(details)})" * bool(details)

    def windows(self, most: int, story: str) -> Iterator[range]:
        """The step's rounds, while time lasts, in batches that a broker may not drop (MSG-3)."""
        a_round = self.step.size + self.has(Option.GROWING) * self.step.repeat
        a_round += len(self.topic(self.step.name)) + 20
        most = min(most, wire.SLOWEST_READER_BYTES // a_round)
        most = self.target.pace.affordable(max(1, most), 0.2)
        for start in range(0, self.step.repeat, most):
            if start and not self._has_time(start):
                break
            self.session.rounds = stop = min(start + most, self.step.repeat)
            self.tell(f"{stop:,} times: {story}" if stop > 1 else story)
            yield range(start, stop)

    def _has_time(self, done: int) -> bool:
        """Limits tend to be powers of two, so go on only if there is time to pass the next."""
        spent, goal = time.monotonic() - self.began, min(1 << done.bit_length(), self.step.repeat)
        is_just_past = done <= (1 << done.bit_length() - 1) + _MOST_STORED
        return spent * (1 if is_just_past else goal / done) < self.session.mode.budget

    def need_store(self, items: int = 1) -> None:
        if self.most_stored < items:
            raise Skip("it has to store items")

    def record(self, ends: Endpoints, what: EventKind, data: bytes) -> None:
        self._bytes_recorded += len(data)
        if self._bytes_recorded <= _MOST_RECORDED:
            self.session.trace.add(ends, what, conceal(data))

    # Packets

    def topic(self, name: str) -> str:
        return self._prefix + spelled_out(name)

    def payload(self, size: int = 0) -> bytes:
        """Unlike any other of the workload."""
        serial = next(self._serials)
        stamp = b"%d:" % serial
        return stamp + filler(size - len(stamp), serial) if size > len(stamp) else stamp

    def item(
        self,
        topic: str,
        number: int = 0,
        *,
        request_id: int | None = None,
        is_kept: bool = False,
    ) -> wire.Publish:
        """The message or request of that round, with the step's size and priority."""
        options = self.step.options
        return wire.Publish(
            topic=topic,
            request=request_id is not None,
            packet_id=request_id,
            priority=Option.PRIORITY in options or (Option.MIXED in options and number % 3 == 1),
            timeout=self.life if is_kept or request_id is not None else None,
            payload=self.payload(self.step.size + number * (Option.GROWING in options)),
        )

    def response(self, seen: wire.Publish, size: int | None = None) -> wire.Publish:
        if seen.response_destination is None:
            raise wrong("REQ-1", "destination", "a ResponseDestination", seen)
        return wire.Publish(
            response=True,
            priority=seen.priority,
            packet_id=seen.packet_id,
            response_destination=seen.response_destination,
            payload=self.payload(len(seen.payload) if size is None else size),
        )

    def send(self, stream: Stream, packets: Iterable[wire.Packet], *, bulk: bool = False) -> None:
        batch = list(packets)
        stream.sent_priority = stream.sent_priority or any(
            getattr(each, "priority", False) for each in batch
        )
        self._packets_ahead += len(batch)
        if bulk and batch:
            batch = [wire.Bulk(packets=batch)]
        data = b"".join(map(self.codec.encode, batch))
        self._bytes_ahead += len(data)
        stream.write(data)

    def publish(self, stream: Stream, items: Iterable[wire.Packet]) -> None:
        self.send(stream, items, bulk=self.has(Option.BULK))

    # Connections

    async def socket(self, name: str, client_id: str | None = None) -> Stream:
        if client_id is None:
            client_id = self.session.client_id(f"{name}{next(self._serials)}")
        stream = Stream(self, name, client_id)
        try:
            async with asyncio.timeout(self.target.timeout + self.target.slack):
                await dial(stream, self.address, self.target.tls, is_private=self.target.is_private)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL):
                raise Skip(f"this machine has no more sockets: {error.strerror}") from None
            breach = Breach("a TCP connection", str(error) or "no answer", Symptom.CLOSED)
            raise Violation("CONN-1", "connack", breach) from None
        if len(self.streams) % 64 == 63:
            self.streams = [each for each in self.streams if not each.transport.is_closing()]
        self.streams.append(stream)
        return stream

    def send_connect(
        self, stream: Stream, *, clean_start: bool = True, seconds: int = KEEP_ALIVE
    ) -> None:
        packet = wire.Connect(
            clean_start=clean_start,
            broker_connect=stream.is_neighbour,
            keep_alive=seconds,
            client_id=stream.id,
        )
        stream.write(stream.login.connect(packet))

    async def connack(self, stream: Stream, rule: str = "CONN-1") -> wire.Connack:
        (connack,) = await self.replies(stream, wire.Connack, 1, rule)
        if stream.first is not connack and stream.first:
            raise wrong("CONN-1", "connack-first", "CONNACK first", stream.first)
        return connack

    async def try_connect(
        self, name: str, client_id: str | None = None, *, until_not: int = -1, **options: Any
    ) -> tuple[Stream, wire.Connack]:
        """Connect, and try again for as long as a broker may take to free an id or a slot."""
        deadline, pause = time.monotonic() + wire.RELEASE_SECONDS + self.target.slack, 0.0
        while True:
            is_last = time.monotonic() > deadline
            stream = await self.socket(name, client_id)
            self.send_connect(stream, **options)
            connack = await self.connack(stream)
            if connack.reason != until_not or is_last:
                return stream, connack
            stream.close()
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.001, 0.2)

    async def client(self, name: str, client_id: str | None = None, **options: Any) -> Stream:
        in_use = _REFUSED.CLIENT_ID_IN_USE
        stream, connack = await self.try_connect(name, client_id, until_not=in_use, **options)
        if connack.reason == in_use:
            expected = f"the id of {name} is free within {wire.RELEASE_SECONDS} s"
            raise wrong("CONN-6", "id-free", expected, connack)
        if connack.reason == _REFUSED.CLIENT_LIMIT_REACHED:
            # Earlier rounds needed as many slots, so a broker that only we use has leaked one.
            is_repeated = self.step.op is Op.VISIT and (self.session.rounds or 0) > _ENOUGH_ROUNDS
            if self.target.launcher and is_repeated:
                stream, connack = await self.try_connect(name, client_id, until_not=connack.reason)
                if connack.reason:
                    raise wrong(
                        "CONN-5", "place-free", "a client slot that was freed is usable", connack
                    )
                return stream
            raise ServerFull
        if connack.reason:
            raise wrong("CONN-1", "connack", f"{name} gets CONNACK 0", connack)
        return stream

    async def subscriber(self, *topic_filters: str, name: str = "subscriber") -> Stream:
        stream = await self.client(name)
        await self.subscribe(stream, topic_filters)
        return stream

    async def neighbour(self, broker_id: str | None = None) -> Stream:
        """Act as another broker. No rule says how soon one that has left may return."""
        stream = await self.socket(
            "neighbour", broker_id or (await self.session.spare_listener()).broker_id
        )
        stream.is_neighbour = True
        self.send_connect(stream)
        connack = await self.connack(stream, "MESH-1")
        if connack.reason and broker_id:
            raise Inconclusive("the neighbour came back too soon")
        if connack.reason:
            raise wrong("MESH-1", "connack", "the neighbour gets CONNACK 0", connack)
        return stream

    async def leave(self, stream: Stream, how: str = "disconnect", *, waits: bool = True) -> None:
        stream.keeps_socket = self.choose(endings.ENDINGS, how).socket in ("half", "open")
        await endings.end(self.session, stream, how, waits=waits)

    def close(self) -> None:
        disconnect = self.codec.encode(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
        for stream in self.streams:
            stream.write(disconnect)
            stream.close()

    # Waiting

    @property
    def stall_limit(self) -> float:
        """How long the broker may show no progress, given what it has been sent lately."""
        work = 2 * self._packets_ahead * self.target.pace.packet_seconds
        moving = min(_MOST_BYTE_SECONDS, self._bytes_ahead / _BYTES_A_SECOND)
        if self.session.careful:
            return self.target.timeout + self.session.slack + work + moving
        return _SHORTEST_STALL_LIMIT + 4 * self.session.slack + work + moving / 8

    async def wait_for(self, stream: Stream, is_done: Callable[[], object]) -> bool:
        """Whether `is_done` comes true before the connection ends or all progress stops."""
        progress, deadline = None, 0.0
        last_chance = time.monotonic() + 20 * self.stall_limit  # even if other packets keep coming
        while not (is_done() or stream.closed or self.session.wire_faults):
            now = time.monotonic()
            if progress != (progress := self._progress()):
                deadline = min(now + self.stall_limit, last_chance)
            if now > deadline:
                return False
            await self.session.poll(lambda: is_done() or stream.closed or None, 0.1)
        self._packets_ahead //= 2
        self._bytes_ahead //= 2
        return bool(is_done())

    def _progress(self) -> tuple[int, int]:
        return (
            sum(each.bytes_received for each in self.streams),
            sum(each.unsent for each in self.streams),
        )

    def missing_packet(self, stream: Stream, rule: str, check: str, expected: str) -> Violation:
        if stream.closed:
            return Violation(rule, check, Breach(expected, stream.ending(), Symptom.CLOSED))
        observed = f"no such packet within {self.stall_limit:.2g} s"
        return Violation(rule, check, Breach(expected, observed, Symptom.SILENCE))

    async def replies(self, stream: Stream, kind: type[P], count: int, rule: str) -> list[P]:
        """The next so many packets of that kind."""
        self.session.coverage.rules.add(rule)
        queue = stream.replies[kind]
        if len(queue) < count and not await self.wait_for(stream, lambda: len(queue) >= count):
            more = f" {count:,} times, not {len(queue):,}" * (count > 1)
            expected = f"{stream.name} gets {kind.NAME}{more}"
            raise self.missing_packet(stream, rule, kind.NAME.lower(), expected)
        return [queue.popleft() for _ in range(count)]

    async def expect(
        self, stream: Stream, sent: Sequence[wire.Publish], rule: str, *, is_live: bool = True
    ) -> list[wire.Publish]:
        """These come next, unchanged, and in order if they are live. Returns them as they came."""
        self.session.coverage.rules.add(rule)
        queue = stream.items
        if len(queue) < len(sent):
            await self.wait_for(stream, lambda: len(queue) >= len(sent))
        seen = [queue.popleft() for _ in range(min(len(sent), len(queue)))]
        matched, missing = check_same(stream.name, sent, seen, rule, is_live=is_live)
        if missing:
            more = f", and {len(missing) - 1:,} more of {len(sent):,}" * (len(missing) > 1)
            expected = f"{stream.name} gets {describe(missing[0])}{more}"
            raise self.missing_packet(stream, rule, "delivery", expected)
        return matched

    async def witness(self) -> Stream:
        if self.address not in self._witnesses:
            self._witnesses[self.address] = await self.client("witness")
        return self._witnesses[self.address]

    async def listen_for_markers(self, stream: Stream) -> None:
        if not stream.marker_topic:
            stream.marker_topic = f"{self._prefix[:-1]}~{next(self._serials)}"
            if not stream.is_neighbour:
                await self.subscribe(stream, [stream.marker_topic])

    def mark(self, sender: Stream, receiver: Stream) -> set[bytes]:
        """Send markers, which follow all that `sender` has published (MSG-8)."""
        markers = [
            wire.Publish(
                topic=receiver.marker_topic,
                priority=priority,
                payload=MARKER + b"%d)" % next(self._serials),
            )
            for priority in {sender.sent_priority, False}
        ]
        self.send(sender, markers)
        return {each.payload for each in markers}

    async def settle(self, sender: Stream, receiver: Stream | None = None) -> None:
        """Return once the broker has dealt with all that `sender` sent so far."""
        receiver = receiver or await self.witness()
        await self.listen_for_markers(receiver)
        markers = self.mark(sender, receiver)
        if not await self.wait_for(receiver, lambda: markers <= receiver.markers or sender.closed):
            sender = receiver
        if not markers <= receiver.markers:
            rule = "MESH-2" if sender.is_neighbour or receiver.is_neighbour else "MSG-1"
            raise self.missing_packet(
                sender, rule, "marker", f"{receiver.name} gets a marker message"
            )
        receiver.markers.clear()

    async def expect_nothing(self, stream: Stream, after: Stream, rule: str, why: str) -> None:
        await self.settle(after, stream)
        self.session.coverage.rules.add(rule)
        if stream.items:
            raise wrong(rule, "stray", f"{stream.name} does not get it: {why}", stream.items[0])

    # Subscriptions

    async def acknowledged(
        self, stream: Stream, sent: Sequence[wire.Subscribe | wire.Unsubscribe], rule: str
    ) -> list[int]:
        """The reason that answers each of these, which are all of one kind."""
        kind: type[Any] = wire.Suback if isinstance(sent[0], wire.Subscribe) else wire.Unsuback
        answers = await self.replies(stream, kind, len(sent), rule)
        reasons = {each.packet_id: each.reason for each in answers}
        for packet in sent:
            if packet.packet_id not in reasons:
                asked = {each.packet_id for each in sent}
                odd = next((each for each in answers if each.packet_id not in asked), answers[0])
                raise wrong(rule, "packet-id", f"an answer to {describe(packet)}", odd)
        return [reasons[each.packet_id] for each in sent]

    async def expect_reason(
        self,
        stream: Stream,
        sent: Sequence[wire.Subscribe | wire.Unsubscribe],
        reason: int,
        rule: str,
    ) -> None:
        reasons = await self.acknowledged(stream, sent, rule) if sent else []
        for packet, got in zip(sent, reasons, strict=True):
            if got != reason:
                breach = Breach(f"reason {reason:d} for {describe(packet)}", f"reason {got:d}")
                raise Violation(rule, "reason", breach)

    def subscriptions(self, stream: Stream, topic_filters: Iterable[str]) -> list[wire.Subscribe]:
        ids = stream.packet_ids
        return [wire.Subscribe(packet_id=next(ids), topic_filter=each) for each in topic_filters]

    async def subscribe(
        self, stream: Stream, topic_filters: Iterable[str], reason: int = 0, rule: str = "SUB-1"
    ) -> None:
        self.send(stream, sent := self.subscriptions(stream, topic_filters))
        await self.expect_reason(stream, sent, reason, rule)

    async def unsubscribe(
        self, stream: Stream, topic_filters: Iterable[str], reason: int = 0, rule: str = "SUB-6"
    ) -> None:
        ids = stream.packet_ids
        sent = [wire.Unsubscribe(packet_id=next(ids), topic_filter=each) for each in topic_filters]
        self.send(stream, sent)
        await self.expect_reason(stream, sent, reason, rule)
