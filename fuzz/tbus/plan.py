"""Which script comes next: the dimensions share the time, and a slow broker gets smaller steps."""

import resource
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, cycle, islice
from random import Random

from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.protocols.tbus.rules import Profile

from ..engine.budget import Budget
from . import additions, machine, workload_steps
from .choices import Scope
from .script import GENTLE_BURST, GENTLE_CLIENTS, GENTLE_LENGTH, Op, Option, Script, Step
from .timeouts import timeout_scripts
from .workloads.cycles import CYCLES
from .workloads.extensions import RUNNERS

CONVERSATIONS = "conversations"
LONG_CYCLES = workload_steps.long_cycles.__name__
_SHARES: dict[Callable[[Random], Iterator[Step]], float] = {
    workload_steps.sweeps: 8,
    workload_steps.names: 9,
    workload_steps.cycles: 6,
    workload_steps.long_cycles: 20,
    workload_steps.sizes: 5,
    workload_steps.visits: 8,
    workload_steps.long_visits: 6,
    workload_steps.crowds: 5,
    workload_steps.floods: 7,
    workload_steps.fillings: 6,
}
_CONVERSATION_SHARE = 24
_DAMAGE_SHARE = 6
_EXTENSION_SHARE = 4  # for each
_MOST_UNFIT = 300  # if this many steps in a row are not allowed, the source has none that is
_SLOW_SECONDS = 1.5  # of work for a slow broker, in a step that cannot stop halfway
_FILES_A_CLIENT = 4  # a broker that we start has our limit, and needs room below it


class Plan(Budget[Script]):
    def __init__(self, seed: int, targets: list[TBusTarget], *, disruptive: bool) -> None:
        super().__init__()
        self._seed = seed
        first = targets[0]
        self._pace = max((each.pace for each in targets), key=lambda pace: pace.packet_seconds)
        has_mesh = first.profile is Profile.FULL
        self._scope = scope = Scope(dialect=first.dialect, disruptive=disruptive, has_mesh=has_mesh)
        self.extensions = [it for it in RUNNERS if all(it in t.capabilities for t in targets)]
        self.add(CONVERSATIONS, map(self._paced, machine.scripts(seed, scope)), _CONVERSATION_SHARE)
        for steps, share in _SHARES.items():
            self.add(steps.__name__, self._scripts(steps), share)
        damages = workload_steps.damages(Random(f"{seed}/damages"), scope.dialect)
        batches = (Script(steps=tuple(islice(damages, 10))) for _ in count())
        self.add("damages", batches, _DAMAGE_SHARE)
        if self.extensions:
            scripts = self._scripts(lambda rng: workload_steps.extensions(rng, self.extensions))
            self.add("extensions", scripts, _EXTENSION_SHARE * len(self.extensions))
        protocol = tbus(first.dialect, first.vendor_references)
        if protocol.schema != protocol.plain.schema:
            self.add("additions", additions.scripts(seed, protocol, scope), _DAMAGE_SHARE)
        # The longest workloads start a little later, so that a shallow fault is found at once.
        self.spent.update(long_cycles=3, long_visits=1, floods=0.1)

        # These run in the background.
        has_mesh &= disruptive and not any(each.fails_on_neighbour_loss for each in targets)
        planned = timeout_scripts(Random(f"{seed}/deadlines"), has_mesh=has_mesh)
        drawn = machine.scripts(seed, replace(scope, has_mesh=has_mesh, has_timers=True))
        self.timeouts = (next(each) for each in cycle((planned, drawn)))
        self.timers = self._scripts(workload_steps.timers)
        self.with_own_brokers = self._scripts(workload_steps.with_own_brokers)
        self.meshes = self._scripts(workload_steps.meshes)

    def _scripts(self, steps: Callable[[Random], Iterator[Step]]) -> Iterator[Script]:
        allowed = map(self._within_limits, steps(Random(f"{self._seed}/{steps.__name__}")))
        while step := next(filter(None, islice(allowed, _MOST_UNFIT)), None):
            yield Script(steps=(step,))

    def _paced(self, script: Script) -> Script:
        steps = (
            replace(it, repeat=it.repeat and self._affordable(it.repeat, 0.3))
            for it in script.steps
        )
        return replace(script, steps=tuple(steps)) if self._pace.is_slow else script

    def _affordable(self, packets: int, seconds: float = _SLOW_SECONDS) -> int:
        return self._pace.affordable(packets, seconds)

    def _within_limits(self, step: Step) -> Step | None:
        """As much of the step as the broker and the user allow."""
        scope, step = self._scope, replace(step, options=tuple(dict.fromkeys(step.options)))
        if not (scope.disruptive and scope.has_mesh):
            if step.how == "neighbour" or (step.op is Op.CYCLE and CYCLES[step.how].is_mesh):
                return None
            step = _without(step, Option.NEIGHBOUR)
        if step.how == "clients":
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            step = replace(step, repeat=min(step.repeat, abs(most_files) // _FILES_A_CLIENT or 1))
        if self._pace.is_slow:
            step = self._slowed(step)
        if not scope.disruptive:
            step = _gentle(step)
        if (step.is_disruptive and not scope.disruptive) or (
            step.needs_mesh and not scope.has_mesh
        ):
            return None
        return step

    def _slowed(self, step: Step) -> Step:
        """Other workloads stop by themselves when their time is up."""
        if step.op is Op.FLOOD:
            repeat = self._affordable(step.repeat)
            return replace(
                step, repeat=repeat, size=min(1 << 20, step.size * step.repeat // repeat)
            )
        if step.op in (Op.FILL, Op.JOIN, Op.DIAL) or step.how == "clients":
            limit = self._affordable(step.number or GENTLE_BURST * 2, 0.5)
            step = replace(step, repeat=self._affordable(step.repeat, 0.2), number=limit)
        if step.op is Op.VISIT:
            step = replace(step, number=self._affordable(step.number, 0.2))
        if step.op in (Op.NAMES, Op.SWEEP, Op.FILL):
            most = max(2, self._affordable(len(step.words), 0.2))
            start = Random(repr(step)).randint(0, max(0, len(step.words) - most))
            step = replace(step, words=step.words[start : start + most])
        return step


def _without(step: Step, option: Option) -> Step:
    return replace(step, options=tuple(each for each in step.options if each is not option))


def _gentle(step: Step) -> Step:
    step = _without(step, Option.BARE)
    if step.how == "clients":
        return replace(step, repeat=1, words=step.words[: GENTLE_CLIENTS - 1] or ("a", "b"))
    if step.op is Op.VISIT:
        step = replace(step, repeat=min(step.repeat, 5), number=min(step.number, GENTLE_BURST))
    most = min(GENTLE_BURST, max(1, GENTLE_LENGTH // max(1, step.size)))
    return replace(step, repeat=min(step.repeat, most))
