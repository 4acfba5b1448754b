"""Steps that search one dimension in depth: values, repetition, volume, endings or time.

A conversation follows every packet through a model of the broker, which is too slow for thousands
of them. A workload keeps to traffic whose outcome is plain, so it can pipeline and still check
every byte. It brings its own clients, and leaves the broker as it found it.
"""

from collections.abc import Awaitable, Callable

from ..oracle.session import Session
from ..script import Op, Step
from . import (
    cycles,
    dialled,
    extensions,
    filling,
    floods,
    idling,
    joining,
    names,
    places,
    races,
    sweeps,
    visits,
)
from .workload import Workload

_RUNNERS: dict[Op, Callable[[Workload], Awaitable[None]]] = {
    Op.NAMES: names.run,
    Op.SWEEP: sweeps.run,
    Op.CYCLE: cycles.run,
    Op.VISIT: visits.run,
    Op.RACE: races.run,
    Op.FLOOD: floods.run,
    Op.FILL: filling.run,
    Op.IDLE: idling.run,
    Op.PLACES: places.run,
    Op.JOIN: joining.run,
    Op.DIAL: dialled.run,
    Op.EXTENSION: extensions.run,
}


async def run(session: Session, step: Step) -> bool:
    if session.parties:
        return False  # a conversation's model would know nothing of what it did
    workload = Workload(session, step)
    try:
        await _RUNNERS[step.op](workload)
    finally:
        workload.close()
    return True
