"""A client over ReTCP as cases see it, and the steps of a session's life."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tbus.codec import wire
from tbus.common.address import Address
from tbus.common.sockets import THIS_MACHINE
from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.conformance.transport.dialing import dial
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC

from ...harness.bus import KEEP_ALIVE, Bus
from ...harness.client import Client
from ...harness.traffic import REQUEST, Verbatim
from .link import EXTENSION, FrameLink, Session, distance

T = TypeVar("T")


class Resilient(Client):
    link: FrameLink
    answer: Any  # to its CONN

    def __init__(self, bus: Bus, link: FrameLink, address: Address, client_id: str) -> None:
        super().__init__(bus, link, client_id)
        self.bus, self.address = bus, address
        self.session, self.retcp = link.session, link.retcp
        self.expires = float("inf")

    def conn(self, *, reconn: bool = False) -> Any:
        session = self.session
        return self.retcp.Conn(
            reconn=reconn,
            extended=session.token is not None,
            token=session.token,
            connection_id=session.connection_id,
            validity=session.validity,
            window=session.window,
            first_sequence=None if reconn else session.first,
            ack_number=session.received if reconn else None,
            peer_name=session.peer_name,
        )

    def data(self, *packets: wire.Packet) -> Any:
        return self.link.numbered(self.encode(*packets))

    async def until(
        self, found: Callable[[], T | None], what: str, within: float | None = None
    ) -> T:
        return await self.harness.until(self.link, found, f"{self.name} gets {what}", within)

    def wrong(self, expected: str, frame: Any) -> Breach:
        return Breach(f"{self.name} gets {expected}", self.link.describe(frame))

    async def handshake(self, *, reconn: bool = False) -> Any:
        """Send CONN, and give the answer whatever it says."""
        self.link.write_frames(self.conn(reconn=reconn))
        incoming, expected = self.link.incoming, "CONN ack, before any other frame"
        self.answer = await self.until(lambda: incoming[0].frame if incoming else None, expected)
        if not (isinstance(self.answer, self.retcp.Conn) and self.answer.ack):
            raise self.wrong(expected, self.answer)
        self.link.has_session = not self.answer.rset
        self.link.may_be_closed = self.answer.rset
        if self.answer.reason == self.retcp.ResetReason.UNAVAILABLE:
            raise Skip("the broker has no room for another session")
        return self.answer

    def check_accepted(self, *, reconn: bool) -> None:
        if self.answer.rset or self.answer.reconn != reconn:
            raise self.wrong(f"CONN ack{' reconn' * reconn}, and no other flag", self.answer)

    async def expect_reset(self, reason: Any) -> None:
        if self.answer.reason != reason:
            name = reason.name.title().replace("_", "")
            raise self.wrong(f"CONN ack rset reason={name}", self.answer)
        try:
            await self.expect_close()
        except Breach as breach:
            breach.inferred = True
            raise

    async def expect_ack(self, number: int | None = None, *, skipping: int = 0) -> None:
        """Of `number`, or of all that was sent, and no more; `skipping` so many earlier ones."""
        wanted = self.session.sent if number is None else number

        def found() -> int | None:
            numbers = self.link.ack_numbers[skipping:]
            return next((each for each in numbers if distance(wanted, each) >= 0), None)

        if (got := await self.until(found, f"ack_number={wanted}")) != wanted:
            raise Breach(f"{self.name} gets ack_number={wanted}", f"ack_number={got}")

    async def settle(self) -> None:
        """Return once all that was sent is on the broker's disk."""
        with given("RETCP-9"):
            await self.expect_ack()

    async def expect_frame(self, kind: type[Any], *, count: int = 1, **fields: Any) -> Any:
        """The `count`th such frame of this link."""

        def found() -> Any:
            frames = self.link.frames(kind)
            alike = [each for each in frames if all(getattr(each, k) == fields[k] for k in fields)]
            return alike[count - 1] if len(alike) >= count else None

        words = [name if value is True else f"{name}={value}" for name, value in fields.items()]
        return await self.until(found, " ".join([kind.NAME, *words]) + " again" * (count > 1))

    async def unacknowledged(self, *packets: wire.Packet) -> Any:
        """The next DATA frame, which these packets or a ping provoke, left unacknowledged."""
        self.link.acknowledges, before = False, self.session.received
        await self.send(*packets or [wire.Pingreq()])

        def found() -> Any:
            frames = self.link.frames(self.retcp.Data)
            return next((each for each in frames if distance(before, each.sequence) == 1), None)

        with given("RETCP-8"):
            return await self.until(found, "the next DATA frame")

    def write_data(self, *packets: wire.Packet) -> Any:
        """Send them, and give their frame."""
        self.link.write_frames(frame := self.data(*packets))
        return frame

    async def connect(self, keep_alive: int = KEEP_ALIVE) -> None:
        with given("RETCP-8"):
            await self.send(self.bus.connect_packet(self, keep_alive=keep_alive))
            self.bus.check_accepted(self, await self.expect(wire.Connack))

    async def disconn(self) -> None:
        self.link.may_be_closed = True
        self.link.write_frames(self.retcp.Disconn())
        await self.expect_frame(self.retcp.Disconn, ack=True)
        self.link.has_session = False

    def cut(self) -> None:
        """Break the link, and leave the session."""
        self.link.may_be_closed = True
        self.link.close(reset=True)
        self.expires = time.monotonic() + self.answer.validity

    async def go_away(self) -> None:
        """Break the link, and wait until the broker has most likely noticed."""
        self.cut()
        await self.bus.sleep_until(time.monotonic() + self.bus.slack)

    async def reconnect_link(self, *, reconn: bool = True) -> "Resilient":
        """A new link for this session, after the handshake, whatever came of that."""
        again = await open_link(self.bus, self.session, self.name, self.address, self.id)
        await again.handshake(reconn=reconn)
        return again

    async def resume(self) -> "Resilient":
        with given("RETCP-3"):
            again = await self.reconnect_link()
            self.bus.check_in_time(self.expires)
            again.check_accepted(reconn=True)
        return again


async def retcp_address(bus: Bus) -> Address:
    facts: object = bus.target.capabilities.get(EXTENSION)
    with given("RETCP-1"):
        if facts is None:  # the run's own question is not waited for long
            inquirer = await bus.client("inquirer")
            await inquirer.publish(Verbatim(CAPABILITIES_TOPIC), b"", kind=REQUEST)
            payload = (await inquirer.expect(wire.Publish, response=True)).payload
            await inquirer.leave()
            try:
                facts = json.loads(payload)["extensions"][EXTENSION]
            except (ValueError, KeyError, TypeError, RecursionError):
                raise Breach(f"capabilities that list {EXTENSION}", quote(payload)) from None
        port = facts.get("port") if isinstance(facts, dict) else None
        if not (isinstance(port, int) and 0 < port <= 0xFFFF):
            raise Breach("capabilities that give the ReTCP port", quote(json.dumps(facts)))
    return Address(THIS_MACHINE if bus.address.is_unix else bus.address.host, port)


async def open_link(
    bus: Bus,
    session: Session,
    name: str = "client",
    address: Address | None = None,
    client_id: str | None = None,
) -> Resilient:
    """A link on which nothing has been sent."""
    address, target = address or await retcp_address(bus), bus.target
    first_name = name.partition("-link")[0]
    earlier = sum(each.name.partition("-link")[0] == first_name for each in bus.links)
    link = FrameLink(bus, f"{first_name}-link{earlier + 1}" if earlier else first_name, session)
    link.may_be_closed = True
    try:
        await asyncio.wait_for(dial(link, address, target.tls), target.timeout + bus.slack)
    except OSError as error:
        with given("RETCP-1"):
            why = error.strerror or "no answer"
            raise Breach(f"a TCP connection to {address}", why, Symptom.CLOSED) from None
    return Resilient(bus, link, address, client_id or bus.client_id(name))


async def begun(
    bus: Bus, name: str = "client", address: Address | None = None, **settings: Any
) -> Resilient:
    """A new session, with no TBus connection yet. One that is left behind soon expires."""
    client = await open_link(
        bus, Session(**{"validity": bus.item_timeout, **settings}), name, address
    )
    with given("RETCP-1"):
        await client.handshake()
        client.check_accepted(reconn=False)
    return client


async def connected(
    bus: Bus, *topic_filters: str, name: str = "client", **settings: Any
) -> Resilient:
    """A new session, connected and subscribed, with nothing unacknowledged either way."""
    client = await begun(bus, name, **settings)
    await client.connect()
    await client.subscribe(*topic_filters)
    await client.settle()
    return client
