"""Finding the id of a property that only the suite can be the first to send: try each in turn."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from ..harness.bus import together
from .findings import ALL_IDS
from .prober import CannotProceed, Prober, Session

_BATCH = 16
_SENDERS = 3
_FAR_SECONDS = 0.05
_SENDERS_WHEN_FAR = {False: 6, True: 24}  # by --disruptive
_SECONDS = {False: 8, True: 45}  # by thoroughness
_ROUND_TRIPS = 200


@dataclass(frozen=True, kw_only=True)
class Experiment:
    name: str  # of the property
    # Sends the property under each of these ids, and waits until the broker has dealt with them.
    run: Callable[[Session, list[int]], Awaitable[object]]
    # The ids so far under which the broker did what it should with the right one.
    effective: Callable[[], Iterable[int]]
    # Otherwise, a broker that overlooks unknown properties would do the same for a wrong id.
    effect_is_proof: bool = True
    lag: float = 0  # by which an effect may follow the end of `run`
    as_neighbour: bool = False


async def find_id(prober: Prober, experiment: Experiment) -> None:
    """Record the id that has the effect or, failing that, the only one that is not refused."""
    if (found := await _Scan(prober, experiment).result()) is not None:
        prober.findings.see(experiment.name, found)


async def is_effective(prober: Prober, experiment: Experiment, candidate: int) -> bool:
    scan = _Scan(prober, experiment)
    await scan.try_all([candidate])
    return candidate in experiment.effective()


class _Scan:
    def __init__(self, prober: Prober, experiment: Experiment) -> None:
        self._prober = prober
        self._experiment = experiment
        self._queue: deque[int] = deque()
        self._tolerated: set[int] = set()
        self._senders = 0
        seconds = _SECONDS[prober.thorough] + _ROUND_TRIPS * prober.target.round_trip
        self._deadline = time.monotonic() + seconds

    async def result(self) -> int | None:
        findings, experiment = self._prober.findings, self._experiment
        assumed, taken = findings.assumed[experiment.name], findings.taken_ids()
        usual = sorted({*findings.assumed_ids.values()} - {assumed} - taken)
        rest = [each for each in ALL_IDS if each not in {assumed, *usual, *taken}]
        rounds = [[assumed] * (assumed not in taken), usual + rest[:1], rest[1:]]
        accepted: set[int] = set()
        for number, candidates in enumerate(rounds):
            await self.try_all(candidates)
            effective = set(experiment.effective())
            needs_no_control = number == 0 and not self._prober.thorough
            if len(effective) == 1 and (experiment.effect_is_proof or needs_no_control):
                return min(effective)
            accepted = effective or self._tolerated
            if len(effective) > 1 or self._queue:
                return None
            if number > 0 and accepted == {assumed}:
                break
        return min(accepted) if len(accepted) == 1 else None

    async def try_all(self, candidates: list[int]) -> None:
        target = self._prober.target
        has_high_latency = target.round_trip > _FAR_SECONDS
        most = _SENDERS_WHEN_FAR[target.disruptive] if has_high_latency else _SENDERS
        if target.client_limit:
            most = min(most, max(1, target.client_limit // 2))
        if self._experiment.as_neighbour:
            most = 1  # a broker would tell each of the others
        self._queue += candidates
        self._senders = min(most, len(candidates))
        await together(self._keep_trying() for _ in range(self._senders))
        await self._prober.watch.until(self._is_decided, self._experiment.lag)

    def _is_decided(self) -> bool:
        return len(set(self._experiment.effective())) > (not self._experiment.effect_is_proof)

    def _has_work(self) -> bool:
        return bool(self._queue) and not self._is_decided() and time.monotonic() < self._deadline

    async def _keep_trying(self) -> None:
        prober, as_neighbour = self._prober, self._experiment.as_neighbour
        while self._has_work():
            is_last = self._senders == 1
            client_id = await prober.free_broker_id() if as_neighbour else ""
            sender = await prober.try_connect(client_id, as_neighbour=as_neighbour, patient=is_last)
            if sender:
                try:
                    await self._use_up(sender)
                finally:
                    sender.close()
            elif is_last:
                raise CannotProceed
            elif self._senders > 1:  # the broker has fewer client slots than there are senders
                break
        self._senders -= 1

    async def _use_up(self, sender: Session) -> None:
        is_new = True
        while self._has_work() and not sender.is_out:
            size = 1 if is_new or sender.loses_input else min(_BATCH, len(self._queue))
            batch = [self._queue.popleft() for _ in range(size)]
            await self._experiment.run(sender, batch)
            if not sender.is_out:
                self._tolerated.update(batch)
            elif not is_new:  # any of them, or an earlier one, may have been the cause
                effective = set(self._experiment.effective())
                self._queue.extend(each for each in batch if each not in effective)
            is_new = False
