"""What a case for a node is handed: it plays the directory and the peers, and steers the driver."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.client_harness import ClientHarness, DriverFloods
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.conformance.engine.settings import Settings
from tbus.conformance.transport.driver import Message as Line
from tbus.conformance.transport.driver import shown
from tbus.conformance.transport.frames import FrameDecoder
from tbus.conformance.transport.listener import Listener
from tbus.conformance.transport.spawn import LOOPBACK

from ..registry import Feature
from .directory import DirectoryLink, Route, Table
from .link import Link
from .messages import FRAMES, wire
from .peers import Caller, Peer, RelayLink
from .ports import Ports

T = TypeVar("T")

SELF_ID = "judged"
_SLOWEST_BYTES_A_SECOND = 1 << 20


class Rig(ClientHarness):
    role = "node"
    table: Table  # once it has started

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings, FrameDecoder(FRAMES))
        self.used.add(Feature.HELLO)
        self.links: list[Link] = []
        self.ports = Ports()
        self.is_down = False  # the directory hangs up on every caller
        self._numbers = itertools.count(1)

    # For the engine and the connections

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        stack.callback(self.ports.close)
        self.table = Table(
            await self.ports.listening(LOOPBACK, lambda: RelayLink(self, self._joined))
        )
        await super().start(stack)

    def accept(self) -> asyncio.Protocol:
        return Listener().protocol() if self.is_down else DirectoryLink(self, self.table)

    def _joined(self) -> None:
        for link in self.directories:
            link.relay_is_joined()

    def close(self) -> None:
        for link in self.links:
            link.close()

    def heard(self, link: Link) -> None:
        self.wake()

    def wrote(self, link: Link) -> None:
        """Nothing follows from it."""

    def check_well_formed(self) -> None:
        """NODE-1 answers for every message of every case."""
        for link in self.links:
            if link.malformed:
                with given("NODE-6" if link.is_misdirected and link.is_served else "NODE-1"):
                    raise Breach("well-formed messages, each in its place", link.malformed)

    # Waiting

    async def until(
        self,
        link: Link | None,
        found: Callable[[], T | None],
        expected: str,
        within: float | None = None,
    ) -> T:
        """What `found` gives while `link` lasts, or the Breach that says what happened instead."""
        if within is None:
            traffic = sum(it.bytes_ahead for it in self.links)
            within = self.settings.timeout + traffic / _SLOWEST_BYTES_A_SECOND
        driver, value = self.driver, None

        def is_over() -> object:
            nonlocal value
            value = found() if value is None else value
            is_lost = driver.is_mute or driver.floods or (link and link.closed)
            return value is not None or is_lost or any(it.malformed for it in self.links)

        await self.wait(is_over, within)
        is_over()
        self.check_well_formed()
        if value is not None:
            return value
        await self.wait(lambda: driver.is_mute, 0.1)  # a crash closes the sockets first
        if driver.floods:
            raise DriverFloods("the driver flooded its stdout")
        if driver.is_mute:
            raise Breach(expected, f"a driver that {await driver.how_it_ended()}", Symptom.CLOSED)
        if link and link.closed:
            raise Breach(expected, link.ending(), Symptom.CLOSED)
        unread = link.unread_summary() if link else ""
        raise Breach(expected, f"nothing of the kind in {within:.2g} s{unread}", Symptom.SILENCE)

    # The driver

    async def answer(self, op: str) -> Line:
        answers = self.driver.answers
        answer = await self.until(None, lambda: [*answers][:1] or None, f"an answer to {op}")
        if answers.popleft().get("error") == "unsupported":
            raise Skip(f"the node lacks what this case needs: {shown(answer[0])}")
        return answer[0]

    async def do(self, op: str, **keys: object) -> None:
        self.driver.command(op, **keys)
        if "error" in (answer := await self.answer(op)):
            raise unexpected(f"that {op} succeeds", answer)

    async def connect(self) -> None:
        with given("NODE-1"):
            await self.do("connect", id=SELF_ID)

    async def subscribe(self, topic: str, op: str = "subscribe", **keys: object) -> int:
        """Gives the SubID."""
        with given("NODE-1"):
            await self.do(op, topic=topic, **keys)
            return await self.until(None, lambda: self.sub_id(topic), f"a Subscribe to {topic}")

    async def provide(self, topic: str, **keys: object) -> int:
        return await self.subscribe(topic, "provide", **keys)

    async def signal(self, topic: str, payload: bytes) -> None:
        """Its answer is not judged: a signal that reaches nobody may be called an error."""
        self.used.add(Feature.SIGNALLING)
        self.driver.command("signal", topic=topic, payload=payload)
        await self.answer("signal")

    async def request(self, topic: str, payload: bytes = b"", **keys: object) -> int:
        """Gives its tag. By default it would wait for longer than any case does."""
        self.used.add(Feature.REQUESTING)
        tag, usual = next(self._numbers), {"timeout": 20 * self.settings.timeout}
        await self.do("request", tag=tag, topic=topic, payload=payload, **usual | keys)
        return tag

    def events(self, kind: str, **keys: object) -> list[Line]:
        wanted = {"event": kind, **keys}
        return [it for it in self.driver.events if all(it.get(k) == v for k, v in wanted.items())]

    async def outcome(self, tag: int, within: float | None = None) -> Line:
        expected = f"the outcome of request {tag}"
        events = await self.until(
            None, lambda: self.events("outcome", tag=tag) or None, expected, within
        )
        return events[0]

    async def expect_replies(self, tag: int, *payloads: bytes) -> None:
        outcome, owed = await self.outcome(tag), [it.hex() for it in payloads]
        if "error" in outcome or str(outcome.get("payloads")).lower() != str(owed):
            raise unexpected(shown({"tag": tag, "payloads": owed}), outcome)

    async def expect_error(self, tag: int, within: float | None = None) -> None:
        if "error" not in (outcome := await self.outcome(tag, within)):
            raise unexpected(f"an error for request {tag}", outcome)

    # The directory and the peers

    def of_kind(self, kind: type[T]) -> list[T]:
        """The connections that are open, the latest first."""
        return [it for it in reversed(self.links) if isinstance(it, kind) and not it.closed]

    @property
    def directories(self) -> list[DirectoryLink]:
        """A node may have none until it needs one."""
        return self.of_kind(DirectoryLink)

    def sub_id(self, topic: str) -> int | None:
        return next((it.sub_ids[topic] for it in self.directories if topic in it.sub_ids), None)

    async def peer(self, name: str = "peer", *, answers: bool = True) -> Peer:
        peer = Peer(self, name, answers=answers)
        peer.address = await self.ports.listening(LOOPBACK, peer.accept)
        return peer

    def add(self, peer: Peer, topic: str, **fields: Any) -> Route:
        route = Route(peer, topic, **{"sub_id": next(self._numbers), **fields})
        self.table.routes.append(route)
        for link in self.directories:
            link.update(route)
        return route

    def remove(self, route: Route) -> None:
        self.table.routes.remove(route)
        for link in self.directories:
            link.update(route)

    async def caller(self) -> Caller:
        """A new connection to the node's listener. For a node without one, its relay connection."""
        link = await self.until(
            None, lambda: next((it for it in self.directories if it.listen), None), "a Listen"
        )
        assert link.listen
        if link.listen.port == 0:
            with given("NODE-4"):
                return await self.relay()
        return await self.call(link.listen)

    async def call(self, listen: wire.Listen) -> Caller:
        caller, loop = Caller(self, "caller"), asyncio.get_running_loop()
        try:
            if listen.port is None:
                await loop.create_unix_connection(lambda: caller, listen.unix_path or "")
            else:
                host = LOOPBACK if listen.ipv4 else "::1"
                await loop.create_connection(lambda: caller, host, listen.port)
        except OSError as error:
            expected = "a listener where the Listen says"
            raise Breach(expected, error.strerror or str(error), Symptom.CLOSED) from None
        return caller

    async def relay(self) -> RelayLink:
        def joined() -> RelayLink | None:
            return next((it for it in self.of_kind(RelayLink) if it.hello), None)

        link = await self.until(None, joined, "a RelayHello at the RelayAddr")
        if link.is_in_use:
            raise Skip("it needs several connections, and the node is reached only by the relay")
        link.is_in_use = True
        return link


def unexpected(expected: str, line: Line) -> Breach:
    symptom = Symptom.MISTIMED if line.get("error") == "timeout" else Symptom.WRONG
    return Breach(expected, shown(line), symptom)
