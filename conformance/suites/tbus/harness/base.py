"""What the connections of one case share: its trace, its waits and its limits."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from tbus.codec import codec_for
from tbus.codec.wire import Publish
from tbus.conformance.engine.case import Feature
from tbus.conformance.engine.outcome import Breach, Depth, Inconclusive, Symptom
from tbus.conformance.transport.trace import Trace
from tbus.spec.walker import model_for

from .describe import coded_fields
from .login import codec_with_tokens
from .target import TBusTarget

if TYPE_CHECKING:
    from .link import Link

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


class TBusHarness:
    def __init__(
        self, target: TBusTarget, *, careful: bool = False, extensions: tuple[str, ...] = ()
    ) -> None:
        self.target = target
        # To a plain case, an extension's bytes are malformed.
        self.codec = codec_for(target.dialect, extensions)
        self.model = model_for(target.dialect, extensions)
        self.coded_fields = coded_fields(target.dialect, extensions)
        # On a second attempt, every grace period that the rules grant is waited out in full.
        self.careful = careful
        self.namespace = target.new_namespace()
        self.trace = Trace()
        if target.secret:
            self.trace.sent_with = codec_with_tokens(target.dialect, extensions)
        self.links: list[Link] = []
        self.closed_by_broker: list[Link] = []
        self.senders: set[Link] = set()  # those that have sent enough for it to take time
        self.places = itertools.count()  # numbers its clients
        self.used = {Feature.CONNECT}
        self.wire_faults: list[str] = []
        self.published: list[Publish] = []
        self.offline_ids: set[str] = set()  # for which responses may be left in the store
        self.claimed: set[str] = set()  # topics of its own that lack its token
        self.bytes_sent = 0
        self.depth: Depth | None = None
        self.min_depth = 0  # a second attempt goes as far as the first
        # Payloads are told apart by these two. Each round of a repetition has a tag of its own.
        self.round_tag = ""
        self.numbers: Iterator[int] = target.numbers
        # While set, it is asked whether bytes that are about to be written have been sent already.
        self.was_sent: Callable[[Link, bytes], bool] | None = None
        self.last_sent = self.last_received = time.monotonic()
        self.sleeping = False
        self.waited_for_timer = False
        # Waits are short. That is safe on a first attempt, whose silence is never the last word.
        self.has_short_waits = False
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def slack(self) -> float:
        return self.target.slack * (2 if self.careful else 1)

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - max(self.last_sent, self.last_received)

    @property
    def unanswered_since(self) -> float | None:
        return self.last_sent if self.last_sent > self.last_received and not self.sleeping else None

    def is_ours(self, text: str) -> bool:
        return self.namespace in text or self.namespace in text.lower() or text in self.claimed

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
        link: "Link",
        found: Callable[[], T | None],
        expected: str | Callable[[], str],
        within: float | None = None,
    ) -> T:
        """Wait on `link` for what is `expected`, or raise the Breach that says what came.

        Unless `within` is given, the wait starts anew whenever the broker shows progress.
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

    def _trouble(self, link: "Link") -> tuple[str, Symptom] | None:
        if link.malformed:
            return link.malformed, Symptom.MALFORMED
        for each in (link, *self.closed_by_broker):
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
        """Sleep until the last moment at which a timer of the broker's may fire."""
        self.waited_for_timer = True
        await self.sleep_until(due)

    def scale_to_pace(self, count: int, unit: str, share: float = 1) -> int:
        """As many of `count` packets as a slow broker handles in that share of --depth-seconds."""
        affordable = self.target.pace.affordable(count, share * self.target.depth_seconds)
        if affordable < count:
            self.depth = Depth(affordable, count, unit)
        return affordable

    def rely_on(self, ability: Feature) -> None:
        """Stop here if going on would only hold up a broker that lacks this."""
        self.used.add(ability)
        if ability in self.target.broken:
            raise Breach(f"a broker that copes with {ability.name}", "another", Symptom.SILENCE)

    def check_in_time(self, deadline: float) -> None:
        """Give up if the suite or the network was too slow for the next step to mean anything."""
        if time.monotonic() > deadline:
            raise Inconclusive(
                "the machine, the network or the broker was too slow for this case's timing"
            )
