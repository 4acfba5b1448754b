"""The kernel, which knows no protocol.

Each message is one task. It decodes the event, sends it to every destination of the matching
routes, and writes a dead letter for each one that rejects it or takes too long. Only then does it
acknowledge the source. If the task never gets that far, the source still has the message.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from time import monotonic

from .config import Config
from .dead_letters import DeadLetter
from .links import Destination, Source, log, pauses
from .port import Ack, Event, Message, Outcome, Rejected
from .routes import Route, destinations, matching

GRACE_SECONDS = 5.0  # for pending events, when their source is about to close
_LOG_GAP_SECONDS = 1.0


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
        for name, port in config.in_role("destination").items():
            if name not in self.destinations:
                self.destinations[name] = Destination(port, self._stop_router)
                self.destinations[name].open()
            elif not self.destinations[name].port.is_like(port):
                await self.destinations[name].replace(port)
        self.config = config
        self.sources = {name: each for name, each in self.sources.items() if name in wanted}
        for name, port in wanted.items():
            source = self.sources.get(name)
            if source is None or source in ending:
                source = source or Source(port, self._stop_router, config.limits, self._take)
                source.port, self.sources[name] = port, source
                source.open()
            source.limits = config.limits

    async def close_unused(self) -> None:
        """A destination that a reload has removed stays until no event waits for it."""
        for name in self.destinations.keys() - self.config.in_role("destination").keys():
            if not self.destinations[name].waiting:
                await self.destinations.pop(name).close()

    async def stop(self) -> None:
        await asyncio.gather(*(each.wind_down(GRACE_SECONDS) for each in self.sources.values()))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        # The first cancellation makes dead letters of what no source will bring again.
        for seconds in (GRACE_SECONDS, None):
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=seconds)
        await asyncio.gather(*(each.close() for each in self.destinations.values()))

    def _take(self, source: Source, message: Message, ack: Ack | None) -> None:
        """The route is chosen at once, by the configuration under which the message came."""
        try:
            event = source.port.decode(message)
        except Exception as error:  # whatever it is, the message must not come back for ever
            why = f"not a CloudEvent: {source.port.explain(error)}"
            work = self._refuse(source, message, why, Outcome.INVALID)
        else:
            work = self._route(source, message, event)
        task = asyncio.create_task(self._see_through(source, message, work, ack))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _see_through(
        self,
        source: Source,
        message: Message,
        work: Coroutine[None, None, Outcome],
        ack: Ack | None,
    ) -> None:
        try:
            outcome = await work
            self.by_source[source.port.name, outcome] += 1
            if ack:
                ack(outcome)
        except asyncio.CancelledError:
            if ack is None:
                await self._bury(source, message, "the router was stopped")
            raise
        finally:
            source.settle(message)

    def _route(
        self, source: Source, message: Message, event: Event
    ) -> Coroutine[None, None, Outcome]:
        routes = matching(self.config.routes, source.port.name, event)
        key, most = source.repeats.key(event), source.limits.max_repeats
        if max(source.repeats.count(key), event.wrappings) >= most:
            self._count(routes, "looped")
            why = f"a loop: this event has passed {most} times already (limits.max_repeats)"
            return self._refuse(source, message, why, Outcome.DEAD_LETTERED)
        self._count(routes, "matched")
        targets = [self.destinations[name] for name in destinations(routes)]
        for target in targets:
            target.waiting += 1
        return self._forward(source, message, event, routes, targets, key)

    async def _forward(
        self,
        source: Source,
        message: Message,
        event: Event,
        routes: list[Route],
        targets: list[Destination],
        key: int,
    ) -> Outcome:
        if not targets:
            return Outcome.UNROUTED
        sends = [self._send(source, message, event, routes, target) for target in targets]
        refusals = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends)
        source.repeats.note(key, monotonic())
        for route in routes:
            is_refused = any(name in refusals for name in route.to)
            self.by_route[route.name, "dead_lettered" if is_refused else "delivered"] += 1
        return Outcome.DEAD_LETTERED if any(refusals) else Outcome.DELIVERED

    async def _send(
        self, source: Source, message: Message, event: Event, routes: list[Route], to: Destination
    ) -> str | None:
        """The destination's name if the event became a dead letter."""
        name, seconds = to.port.name, source.limits.max_age
        try:
            async with asyncio.timeout(seconds):
                await to.deliver(
                    event, lambda: self._count([it for it in routes if name in it.to], "retries")
                )
            return None
        except Rejected as error:
            why = f"rejected: {to.port.explain(error)}"
        except TimeoutError:
            why = f"not confirmed within {seconds:g} s: {to.fault or 'the destination is too slow'}"
        finally:
            to.waiting -= 1
        await self._bury(source, message, why, name, event)
        return name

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
        destination: str | None = None,
        event: Event | None = None,
    ) -> None:
        """There is nowhere else to go, so this tries for as long as it takes."""
        if event and source.port.settings.wrap:  # a replay must not give it another id
            message = Message(event.to_json(), topic=message.topic)
        letter = DeadLetter.of(message, source.port.name, destination, why).to_event()
        to = f" to {destination}" if destination else ""
        self._warn(f"dead letter from {source.port.name}{to}: {letter.attributes['id']}: {why}")
        for pause in pauses():
            grave = self.destinations[self.config.dead_letter]
            try:
                async with asyncio.timeout(GRACE_SECONDS + self.config.limits.max_age):
                    return await grave.deliver(letter, lambda: None)
            except (Rejected, TimeoutError) as error:
                grave.fault = f"a dead letter cannot be written: {grave.port.explain(error)}"
                self._warn(grave.fault)
            await asyncio.sleep(pause)

    def _count(self, routes: Sequence[Route], what: str) -> None:
        for route in routes:
            self.by_route[route.name, what] += 1

    def _warn(self, text: str) -> None:
        if monotonic() >= self._log_at:
            self._log_at = monotonic() + _LOG_GAP_SECONDS
            log.warning("%s", text)
