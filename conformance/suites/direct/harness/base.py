"""What the connections of one case for a directory share: its names, its ports and its waits."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator

from tbus.common.address import Address
from tbus.conformance.engine.harness import Harness
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.dialing import dial
from tbus.conformance.transport.frames import FrameDecoder

from .link import Link
from .messages import FRAMES, hosts, wire
from .ports import Ports, is_this_machine


class DirectoryHarness(Harness[Link]):
    role = "directory"

    def __init__(self, target: Target, *, careful: bool = False) -> None:
        super().__init__(target, FrameDecoder(FRAMES), careful=careful)
        self.links: list[Link] = []
        self.ports = Ports()
        # A subscription to `*` has no place for the case's name, so its SubID stands for that.
        self.wildcard_id = int(self.namespace[-8:], 16)

    def topic(self, name: str) -> str:
        """Below the case's own first element, unless it begins with a dot."""
        return name[1:] if name.startswith(".") else f"{self.namespace}.{name}".rstrip(".")

    @property
    def long_hold(self) -> float:
        """A Timeout that outlasts the case, and leaves nothing behind for long."""
        return 4 * (self.target.timeout + self.slack)

    @contextlib.contextmanager
    def before(self, deadline: float) -> Iterator[None]:
        """What goes wrong inside proves nothing if the deadline has passed by then."""
        try:
            yield
        except Breach:
            self.check_in_time(deadline)
            raise

    def heard(self, link: Link) -> None:
        self.last_received = time.monotonic()
        if link.closed and link not in self.closed_by_server:
            self.closed_by_server.append(link)
        self.wake()

    def wrote(self, link: Link) -> None:
        self.last_sent = time.monotonic()
        self.senders.add(link)

    async def connect(self, link: Link, address: Address) -> None:
        try:
            async with asyncio.timeout(self.target.timeout + self.slack):
                await dial(link, address, None)
        except (OSError, ValueError) as error:
            # asyncio puts the address in place of the system's words.
            number = getattr(error, "errno", None) or 0
            why = os.strerror(number) if number > 0 else str(error) or "no answer"
            raise Breach(f"a connection to {address}", why, Symptom.CLOSED) from None

    async def call(self, address: wire.Address, name: str, *kinds: type) -> Link:
        """Connect where the directory says, as long as that is its own machine."""
        own = self.links[0].ends.subject.host
        is_local = is_this_machine(own)
        usable = [it for it in hosts(address) if it == own or (is_local and is_this_machine(it))]
        if not usable:
            raise Skip(f"the relay is at {FRAMES.shown(address)}, and the suite calls only {own}")
        await self.connect(link := Link(self, name, *kinds), Address(usable[0], address.port))
        return link
