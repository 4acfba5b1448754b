"""What a case for a server is handed: its trace, its waits and its limits.

A suite's subclass adds the means to connect and to speak its protocol.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from enum import IntEnum
from typing import Generic, Protocol, TypeVar

from ..transport.decoder import Decoder
from ..transport.trace import Trace
from .case import Case
from .outcome import Breach, Depth, Inconclusive, Symptom
from .target import Target

T = TypeVar("T")

_SLOWEST_BYTES_A_SECOND = 1 << 20
_BYTES_A_ROUND_TRIP = 16 << 10
_LONGEST_EXTENSION = 10  # of a wait, in multiples of --timeout
_judging = ContextVar("judging", default=False)


@contextlib.contextmanager
def given(rule: str) -> Iterator[None]:
    """The steps inside only prepare the case, and `rule` is the one that promises them."""
    try:
        yield
    except Breach as breach:
        if breach.setup_rule is None and not _judging.get():
            breach.setup_rule = rule
        raise


@contextlib.contextmanager
def judging() -> Iterator[None]:
    """The steps inside are the point of the case, even those that elsewhere only prepare."""
    token = _judging.set(True)
    try:
        yield
    finally:
        _judging.reset(token)


class Connection(Protocol):
    """What the waits need to know of one connection to the server."""

    closed: bool
    may_be_closed: bool  # the server has a reason to close it
    malformed: str  # the first malformed thing that came, in words
    bytes_ahead: int  # sent, and perhaps not yet dealt with
    progress_at: float

    @property
    def unsent(self) -> int: ...

    def check_stalled_packet(self) -> None:
        """Set `malformed` if a packet has begun and will never end."""

    def ending(self) -> str:
        """How it was closed, in words."""

    def unread_summary(self) -> str:
        """What came in place of the expected packet, to be appended to a sentence."""


C = TypeVar("C", bound=Connection)


class Harness(ABC, Generic[C]):
    def __init__(self, target: Target, decoder: Decoder, *, careful: bool = False) -> None:
        self.target = target
        self.decoder = decoder
        # On a second attempt, every grace period that the rules grant is waited out in full.
        self.careful = careful
        self.namespace = target.new_namespace()
        self.trace = Trace()
        self.closed_by_server: list[C] = []
        self.senders: set[C] = set()  # those that have sent enough for it to take time
        self.used: set[IntEnum] = set()  # the features that the case has depended on so far
        self.wire_faults: list[str] = []
        self.depth: Depth | None = None
        self.min_depth = 0  # a second attempt goes as far as the first
        # Bad input is sent through this, so that the scheduler can tell whose killed a server.
        self.guard: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]] = lambda send: send()
        self.last_sent = self.last_received = time.monotonic()
        self.sleeping = False
        self.waited_for_timer = False
        # Short waits are safe on a first attempt, because a case that times out is tried again.
        self.has_short_waits = False
        self._waiters: list[asyncio.Future[None]] = []

    # The engine calls these around a case, in this order

    async def prepare(self, case: Case) -> None:
        """Raise Skip if the case cannot run now."""

    async def clean_up(self, *, stored: bool) -> None:
        """Leave the server as it was found. `stored` says that the case may have stored items."""

    @abstractmethod
    def close(self) -> None:
        """Close every connection."""

    async def after_close(self) -> None:
        """Wait until the closing can no longer disturb the next case."""

    def forget(self) -> None:
        """Free the packets that were kept."""

    # Waiting

    @property
    def slack(self) -> float:
        return self.target.slack * (2 if self.careful else 1)

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - max(self.last_sent, self.last_received)

    @property
    def unanswered_since(self) -> float | None:
        return self.last_sent if self.last_sent > self.last_received and not self.sleeping else None

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def poll(self, found: Callable[[], T | None], seconds: float) -> T | None:
        """What `found` gives, as soon as a packet or a close makes it give something."""
        return await self._poll(found, time.monotonic() + seconds)

    async def _poll(self, found: Callable[[], T | None], deadline: float) -> T | None:
        loop = asyncio.get_running_loop()
        while (value := found()) is None and (left := deadline - time.monotonic()) > 0:
            waiter = loop.create_future()
            self._waiters.append(waiter)
            timer = loop.call_later(left, self.wake)
            try:
                await waiter
            finally:
                timer.cancel()
        return value

    async def until(
        self,
        link: C,
        found: Callable[[], T | None],
        expected: str | Callable[[], str],
        within: float | None = None,
    ) -> T:
        """Wait on `link` for what is `expected`, or raise the Breach that says what came.

        Unless `within` is given, the wait starts anew whenever the server shows progress.
        """
        allowed, started = self.wait_seconds(within), time.monotonic()
        deadline = started + allowed + self.slack + 2 * self.target.pace.backlog
        latest = deadline + _LONGEST_EXTENSION * self.target.timeout * (within is None)

        def settled() -> tuple[T | None] | None:
            value = found()
            return None if value is None and self._trouble(link) is None else (value,)

        unsent = self._unsent()
        while (outcome := await self._poll(settled, deadline)) is None:
            is_reading = unsent > (unsent := self._unsent())
            progress = time.monotonic() if is_reading else link.progress_at
            deadline = min(latest, progress + allowed + self.slack)
            if deadline <= time.monotonic():
                break
        (value,) = outcome or (None,)
        if value is None and not link.closed:
            # Trouble elsewhere does not prove that this will not come, so it gets a moment more.
            value = await self._poll(found, min(deadline, time.monotonic() + self.slack))
        if value is not None:
            return value
        expected = expected() if callable(expected) else expected
        link.check_stalled_packet()
        if trouble := self._trouble(link):
            raise Breach(expected, *trouble)
        observed = f"no such packet within {allowed:.2g} s{link.unread_summary()}"
        raise Breach(expected, observed, Symptom.SILENCE)

    def _unsent(self) -> int:
        return sum(link.unsent for link in self.senders)

    def wait_seconds(self, within: float | None) -> float:
        if self.used & self.target.broken:
            return 0.1  # the case is as good as blocked
        if within is not None:
            return within
        if self.has_short_waits:
            return self.target.timeout / 6
        return self.reply_seconds(
            sum(link.bytes_ahead for link in self.senders if not link.may_be_closed)
        )

    def reply_seconds(self, bytes_ahead: int) -> float:
        """How long a reply may take behind that many bytes."""
        a_byte = max(1 / _SLOWEST_BYTES_A_SECOND, self.target.round_trip / _BYTES_A_ROUND_TRIP)
        return self.target.timeout + bytes_ahead * a_byte

    def _trouble(self, link: C) -> tuple[str, Symptom] | None:
        if link.malformed:
            return link.malformed, Symptom.MALFORMED
        for each in (link, *self.closed_by_server):
            if each.closed and (each is link or not each.may_be_closed):
                return each.ending(), Symptom.CLOSED
        return None

    async def sleep_until(self, moment: float) -> None:
        self.sleeping = True
        try:
            await asyncio.sleep(max(0, moment - time.monotonic()))
        finally:
            self.sleeping = False

    async def wait_for_timer(self, due: float) -> None:
        """Sleep until the last moment at which a timer of the server's may fire."""
        self.waited_for_timer = True
        await self.sleep_until(due)

    def scale_to_pace(self, count: int, unit: str, share: float = 1) -> int:
        """As many of `count` packets as a slow server handles in that share of --depth-seconds."""
        affordable = self.target.pace.affordable(count, share * self.target.depth_seconds)
        if affordable < count:
            self.depth = Depth(affordable, count, unit)
        return affordable

    def rely_on(self, feature: IntEnum) -> None:
        """Stop here if going on would only hold up a server that lacks this feature."""
        self.used.add(feature)
        if feature in self.target.broken:
            raise Breach(f"support for {feature.name}", "none", Symptom.SILENCE)

    def check_in_time(self, deadline: float) -> None:
        """Give up if the suite or the network was too slow for the next step to mean anything."""
        if time.monotonic() > deadline:
            raise Inconclusive(
                "the machine, the network or the server was too slow for this case's timing"
            )
