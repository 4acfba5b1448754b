"""More than a broker must deliver, towards a reader that is prompt, late, stalled or gone.

MSG-3 lets the broker drop messages, slow the publisher and cut off a reader that has stopped. But
what arrives is whole and in order, the publisher stays connected, and afterwards it is served.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from tbus.codec import wire
from tbus.conformance.engine.outcome import Inconclusive
from tbus.conformance.suites.tbus.broker.steps import latest_timeout
from tbus.conformance.suites.tbus.harness.bus import KEEP_ALIVE

from ...engine.outcome import Violation
from ..oracle.endings import ENDINGS
from ..script import Option
from . import exchanges
from .comparing import check_same
from .stream import Stream
from .workload import Workload

READERS = {
    "prompt": "reads",
    "late": "stalls, and then reads",
    "leaves": "stalls, and then {ending}",
    "abandoned": "stalls until the publisher {ending}",
    "silent": "stalls until its keep-alive runs out",
}
_SHORT_KEEP_ALIVE = 3
_BULK_BYTES = 1 << 20
_CHATTER = 20


class _Flood:
    def __init__(self, work: Workload) -> None:
        self.work, self.how, self.topic = work, work.step.how, work.topic("flood")
        self.sent: dict[Stream, list[wire.Publish]] = {}
        self.size = work.step.repeat * (work.step.size + len(self.topic) + 16)
        self.serves_others = False  # while the reader stalls
        self.longest_gap = 0.0  # between two pings

    async def run(self) -> None:
        work, has = self.work, self.work.has
        pair = await work.client("one"), await work.client("other")
        publisher = await work.client(
            "publisher", seconds=_SHORT_KEEP_ALIVE if has(Option.KEEP_ALIVE) else KEEP_ALIVE
        )
        publishers = [publisher]
        if has(Option.SECOND_PUBLISHER):
            publishers.append(await work.client("second publisher"))
        healthy = []
        if has(Option.SECOND_READER):
            healthy.append(await work.subscriber(self.topic, name="prompt reader"))
        reader = await self._reader()
        for each in (reader, await work.witness(), *healthy):
            await work.listen_for_markers(each)

        with self._pinging(publisher if has(Option.KEEP_ALIVE) else None):
            if self.how != "prompt":
                reader.stall()
            self._send_all(publishers)
            chatter = await self._chatter(reader)
            if self.how != "prompt":
                await self._hold(reader, publishers, pair)
            if self.how == "abandoned":
                await work.leave(publishers.pop(0), work.step.ending)
            if self.how == "leaves":
                await work.leave(reader, work.step.ending)
            # A reader that leaves its socket open blocks the broker until the broker notices.
            if not (self.how == "leaves" and await self._is_gone(reader)):
                reader.resume()
            stays = self.how in ("prompt", "late", "abandoned")
            for each in publishers:
                for receiver in (*[reader] * stays, *healthy, await work.witness()):
                    await self._await_service(each, receiver, may_be_cut=receiver is reader)
        for receiver in (reader, *healthy):
            self._check_arrivals(receiver)
        if stays and not reader.closed:
            await self._check_chatter(reader, chatter)
        elif not reader.is_neighbour:
            await exchanges.check_served(work, await work.client("successor", reader.id), pair[0])
        if self.how == "abandoned":
            await self._await_quiet(reader)  # the ending waits behind what the broker has not read
            await work.client("successor", publisher.id)
        await exchanges.check_served(work, *pair)

    async def _reader(self) -> Stream:
        if self.work.has(Option.NEIGHBOUR):
            await self.work.settle(neighbour := await self.work.neighbour())
            return neighbour
        seconds = _SHORT_KEEP_ALIVE if self.how == "silent" else KEEP_ALIVE
        reader = await self.work.client("reader", seconds=seconds)
        await self.work.subscribe(reader, [self.topic])
        return reader

    def _send_all(self, publishers: list[Stream]) -> None:
        work, step = self.work, self.work.step
        a_batch = max(1, _BULK_BYTES * step.repeat // self.size)
        for publisher in publishers:
            count = max(1, step.repeat // len(publishers))
            items = self.sent[publisher] = [work.item(self.topic, each) for each in range(count)]
            for start in range(0, count, a_batch):
                work.publish(publisher, items[start : start + a_batch])

    async def _chatter(self, reader: Stream) -> list[wire.Subscribe]:
        if not self.work.has(Option.CHATTER) or self.how == "silent" or reader.is_neighbour:
            return []
        sent = self.work.subscriptions(reader, (self.work.topic(f"c{n}") for n in range(_CHATTER)))
        for packet in sent:
            self.work.send(reader, [packet, wire.Pingreq()])
            await asyncio.sleep(0.002)
        return sent

    async def _check_chatter(self, reader: Stream, chatter: list[wire.Subscribe]) -> None:
        with self._unless_cut(reader):
            await self.work.expect_reason(reader, chatter, 0, "SUB-1")
            await self.work.replies(reader, wire.Pingresp, len(chatter), "CONN-7")

    @contextlib.contextmanager
    def _unless_cut(self, reader: Stream) -> Iterator[None]:
        try:
            yield
        except Violation:
            if not reader.closed or self.how == "prompt":
                raise

    async def _hold(
        self, reader: Stream, publishers: list[Stream], pair: tuple[Stream, Stream]
    ) -> None:
        """Until the broker has taken all that it is going to, and for the step's seconds."""
        work, began, unsent = self.work, time.monotonic(), None
        while unsent != (unsent := sum(each.unsent for each in publishers)):
            await asyncio.sleep(0.25 if work.session.careful else 0.04)
        # Everything is forwarded to a neighbour, so one that stalls may slow every publisher.
        is_promised = self.size <= wire.STALLED_READER_BYTES * 1.01 and not reader.is_neighbour
        self.serves_others = is_promised and work.session.checks_should("MSG-7")
        if self.serves_others:
            try:
                await exchanges.check_served(work, *pair)
            except Violation as violation:
                violation.rule = "MSG-7"
                raise
        elif self.how == "silent" or work.has(Option.KEEP_ALIVE):
            raise Inconclusive("a broker that stands still cannot keep time")
        seconds = latest_timeout(_SHORT_KEEP_ALIVE) if self.how == "silent" else work.step.seconds
        await asyncio.sleep(began + seconds - time.monotonic())
        if work.step.seconds:
            await self._send_more(publishers[0], pair)
        if self.how == "silent":
            await work.leave(await work.client("successor", reader.id))

    async def _send_more(self, publisher: Stream, pair: tuple[Stream, Stream]) -> None:
        """Later traffic may be given buffers that still wait for the stalled reader."""
        work, topic = self.work, self.work.topic("other")
        work.publish(publisher, more := [work.item(self.topic) for _ in range(2)])
        self.sent[publisher] += more
        if self.serves_others:
            await work.subscribe(pair[1], [topic])
            try:
                for _ in range(work.target.pace.affordable(_CHATTER, 0.3)):
                    await exchanges.deliver(work, *pair, [work.item(topic)], "MSG-7")
            except Violation as violation:
                violation.rule = "MSG-2" if violation.check == "content" else "MSG-7"
                raise

    async def _await_service(self, publisher: Stream, receiver: Stream, may_be_cut: bool) -> None:
        """Markers can be dropped too while the load lasts, so they are sent until one arrives."""
        work, tries = self.work, [self.work.mark(publisher, receiver)]
        marked_at = time.monotonic()

        def is_served() -> bool:
            nonlocal marked_at
            if time.monotonic() > marked_at + 0.2 and not publisher.unsent:
                tries.append(work.mark(publisher, receiver))
                marked_at = time.monotonic()
            return receiver.closed or any(each <= receiver.markers for each in tries)

        work.session.coverage.rules.add("MSG-3")
        expected = "once the load is over, the publisher is served again"
        if not await work.wait_for(publisher, is_served):
            if self.longest_gap > _SHORT_KEEP_ALIVE / 2:
                raise Inconclusive("this machine was too slow to keep the publisher alive")
            raise work.missing_packet(publisher, "MSG-3", "resumed", expected)
        if receiver.closed and not (may_be_cut and self.how != "prompt"):
            raise work.missing_packet(receiver, "MSG-3", "cut", "one that reads stays connected")

    async def _is_gone(self, reader: Stream) -> bool:
        if reader.closed or not self.serves_others:
            return False
        await asyncio.sleep(self.work.session.slack)
        successor, connack = await self.work.try_connect("successor", reader.id)
        await self.work.leave(successor)
        return not connack.reason

    async def _await_quiet(self, reader: Stream) -> None:
        received = None
        while received != (received := reader.bytes_received):
            await asyncio.sleep(self.work.stall_limit if self.work.session.careful else 0.03)

    def _check_arrivals(self, receiver: Stream) -> None:
        stamps = {
            publisher: {each.payload.partition(b":")[0] for each in items}
            for publisher, items in self.sent.items()
        }
        seen: dict[Stream, list[wire.Publish]] = {each: [] for each in self.sent}
        for packet in receiver.items:
            stamp = packet.payload[:12].partition(b":")[0]
            seen[next((it for it in stamps if stamp in stamps[it]), next(iter(seen)))].append(
                packet
            )
        for publisher, items in self.sent.items():
            check_same(receiver.name, items, seen[publisher], "MSG-3", is_live=True)
        receiver.items.clear()

    @contextlib.contextmanager
    def _pinging(self, stream: Stream | None) -> Iterator[None]:
        async def ping() -> None:
            while stream:
                last = time.monotonic()
                stream.write(self.work.codec.encode(wire.Pingreq()))
                await asyncio.sleep(0.5)
                self.longest_gap = max(self.longest_gap, time.monotonic() - last)

        task = asyncio.create_task(ping())
        try:
            yield
        finally:
            task.cancel()


async def run(work: Workload) -> None:
    step = work.step
    reader = work.choose(READERS).format(ending=work.choose(ENDINGS, step.ending).story)
    for_long = f" for {step.seconds} s" * bool(step.seconds)
    reader = reader.replace("stalls", f"stalls{for_long}")
    work.tell(f"{step.repeat:,} messages go to a reader that {reader}")
    await _Flood(work).run()
