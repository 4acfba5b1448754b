"""The kernel, which knows no protocol.

Each message is one task. It sends the event to every destination of the matching routes, and writes
a dead letter for each one that rejects it or takes too long. Only then does it acknowledge the
source. If the task never gets that far, the source still has the message.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from time import monotonic

from . import dead_letters
from .config import Config
from .links import Destination, Source, log, pauses
from .port import Ack, Event, Message, Outcome, Port, Rejected
from .routes import Route, destinations, matching

GRACE_SECONDS = 5.0  # for pending events, when their source is about to close
_LAST_WRITE_SECONDS = 20.0
_LOG_GAP_SECONDS = 1.0


@dataclass(slots=True)
class _Pending:
    source: Source
    message: Message
    event: Event
    routes: list[Route]


class Kernel:
    def __init__(self, config: Config, stop_router: Callable[[], None]) -> None:
        self.config = config
        self.sources: dict[str, Source] = {}
        self.destinations: dict[str, Destination] = {}
        self.by_route: Counter[tuple[str, str]] = Counter()  # by name, and what is counted
        self.by_source: Counter[tuple[str, Outcome]] = Counter()
        self._stop_router = stop_router
        self._tasks: set[asyncio.Task[None]] = set()
        self._log_at = 0.0

    async def apply(self, config: Config) -> None:
        """Start with this configuration, or change to it. Ports that it leaves alone stay open."""
        wanted = config.in_role("source")
        ending = [
            source
            for name, source in self.sources.items()
            if name not in wanted
            or not source.port.is_like(wanted[name])
            or source.limits.max_pending != config.limits.max_pending
        ]
        await asyncio.gather(*(source.wind_down(GRACE_SECONDS) for source in ending))
        for port in config.in_role("destination").values():
            if not (destination := self._destination(port)).port.is_like(port):
                await destination.replace(port)
        self.config = config
        self.sources = {name: each for name, each in self.sources.items() if name in wanted}
        for name, port in wanted.items():
            source = self.sources.get(name)
            if source is None or source in ending:
                source = source or Source(port, self._stop_router, config.limits, self._take)
                source.port, self.sources[name] = port, source
                source.open()
            source.limits = config.limits

    async def tick(self) -> None:
        """A destination that a reload has removed stays until no event waits for it."""
        for destination in self.destinations.values():
            destination.check_silence()
        for name in self.destinations.keys() - self.config.in_role("destination").keys():
            if not self.destinations[name].waiting:
                await self.destinations.pop(name).close()

    async def stop(self) -> None:
        await asyncio.gather(*(each.wind_down(GRACE_SECONDS) for each in self.sources.values()))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS / 5)
        # The first cancellation makes dead letters of what no source will bring again.
        for seconds in (_LAST_WRITE_SECONDS, None):
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=seconds)
        await asyncio.gather(*(each.close() for each in self.destinations.values()))

    def _destination(self, port: Port) -> Destination:
        if port.name not in self.destinations:
            self.destinations[port.name] = Destination(port, self._stop_router)
            self.destinations[port.name].open()
        return self.destinations[port.name]

    def _take(self, source: Source, message: Message, ack: Ack | None) -> None:
        """The routes are chosen at once, by the configuration under which the message came."""
        work: Awaitable[Outcome]
        try:
            event = source.port.decode(message)
        except Exception as error:  # whatever it is, the message must not come back for ever
            why = f"not a CloudEvent: {source.port.explain(error)}"
            work = self._refuse(source, message, why, Outcome.INVALID)
        else:
            routes = matching(self.config.routes, source.port.name, event)
            work = self._route(_Pending(source, message, event, routes))
        task = asyncio.create_task(self._see_through(source, message, work, ack))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _see_through(
        self, source: Source, message: Message, work: Awaitable[Outcome], ack: Ack | None
    ) -> None:
        try:
            outcome = await work
            self.by_source[source.port.name, outcome] += 1
            if ack:
                ack(outcome)
        except asyncio.CancelledError:
            if ack is None:
                await self._bury(source, message, "the router was stopped", to_spare=True)
            raise
        finally:
            source.settle(message)

    def _route(self, pending: _Pending) -> Awaitable[Outcome]:
        source, event = pending.source, pending.event
        key, most = source.repeats.key(event), source.limits.max_repeats
        if pending.routes and max(source.repeats.count(key, monotonic()), event.wrappings) >= most:
            self._count(pending.routes, "looped")
            why = f"a loop: this event has passed {most} times already (limits.max_repeats)"
            return self._refuse(source, pending.message, why, Outcome.DEAD_LETTERED)
        self._count(pending.routes, "matched")
        sends = []
        for name in destinations(pending.routes):
            self.destinations[name].waiting += 1
            sends.append(self._send(pending, self.destinations[name]))
        # Several become tasks here and now, or a later event with one would overtake them.
        return self._finish(pending, key, sends[0] if len(sends) == 1 else _all_of(sends))

    async def _finish(self, pending: _Pending, key: int, sending: Awaitable[list[str]]) -> Outcome:
        failed = await sending
        if not pending.routes:
            return Outcome.UNROUTED
        pending.source.repeats.note(key, monotonic())
        for route in pending.routes:
            has_failed = failed and any(name in failed for name in route.to)
            self.by_route[route.name, "dead_lettered" if has_failed else "delivered"] += 1
        return Outcome.DEAD_LETTERED if failed else Outcome.DELIVERED

    async def _send(self, pending: _Pending, to: Destination) -> list[str]:
        """The destination's name if the event became a dead letter, and otherwise none."""
        source, event, name = pending.source, pending.event, to.port.name

        def count_retry() -> None:
            self._count((each for each in pending.routes if name in each.to), "retries")

        try:
            async with asyncio.timeout(seconds := source.limits.max_age):
                await to.deliver(event, count_retry)
            return []
        except Rejected as error:
            why = f"rejected: {to.port.explain(error)}"
        except TimeoutError:
            why = f"not confirmed within {seconds:g} s: {to.fault or 'the destination is too slow'}"
        finally:
            to.waiting -= 1
        message = pending.message
        if source.port.settings.wrap:  # a replay must not give it another id
            message = Message(event.to_json(), topic=message.topic)
        # On a port that the router also reads, letters about letters would never end.
        await self._bury(source, message, why, name, event.attributes["type"] == dead_letters.TYPE)
        return [name]

    async def _refuse(
        self, source: Source, message: Message, why: str, outcome: Outcome
    ) -> Outcome:
        await self._bury(source, message, why)
        return outcome

    async def _bury(
        self,
        source: Source,
        message: Message,
        why: str,
        to: str | None = None,
        to_spare: bool = False,
    ) -> None:
        """There is nowhere else to go, so this tries for as long as it takes."""
        letter = dead_letters.DeadLetter.of(message, source.port.name, to, why).to_event()
        self._warn(f"a dead letter from {source.port.name}{f' to {to}' if to else ''}: {why}")
        for pause in pauses():
            grave = self._destination(self.config.spare if to_spare else self.config.dead_letter)
            grave.waiting += 1
            try:
                async with asyncio.timeout(_LAST_WRITE_SECONDS + self.config.limits.max_age):
                    return await grave.deliver(letter, lambda: None)
            except (Rejected, TimeoutError) as error:
                self._warn(f"{grave.port.name} takes no dead letter: {grave.port.explain(error)}")
            finally:
                grave.waiting -= 1
            to_spare = not to_spare
            await asyncio.sleep(pause)

    def _count(self, routes: Iterable[Route], what: str) -> None:
        for route in routes:
            self.by_route[route.name, what] += 1

    def _warn(self, text: str) -> None:
        if monotonic() >= self._log_at:
            self._log_at = monotonic() + _LOG_GAP_SECONDS
            log.warning("%s", text)


def _all_of(sends: Iterable[Awaitable[list[str]]]) -> Awaitable[list[str]]:
    async def joined(results: Awaitable[list[list[str]]]) -> list[str]:
        return [name for names in await results for name in names]

    return joined(asyncio.gather(*sends))
