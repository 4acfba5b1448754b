"""Steps that search one dimension in depth: values, repetition, volume, endings or time.

A conversation follows every packet through a model of the broker, which is too slow for thousands
of them. A workload sends only traffic whose outcome is obvious, so it can pipeline and still check
every byte. It connects its own clients, and leaves the broker as it found it.
"""

from collections.abc import Awaitable, Callable

from ..oracle.session import Session
from ..script import Op, Step
from . import (
    client_slots,
    cycles,
    departures,
    extensions,
    floods,
    full_store,
    joining,
    keep_alive,
    names,
    outgoing_links,
    races,
    sweeps,
)
from .workload import Workload

_RUNNERS: dict[Op, Callable[[Workload], Awaitable[None]]] = {
    Op.NAMES: names.run,
    Op.SWEEP: sweeps.run,
    Op.CYCLE: cycles.run,
    Op.VISIT: departures.run,
    Op.RACE: races.run,
    Op.FLOOD: floods.run,
    Op.FILL: full_store.run,
    Op.IDLE: keep_alive.run,
    Op.CLIENT_SLOTS: client_slots.run,
    Op.JOIN: joining.run,
    Op.DIAL: outgoing_links.run,
    Op.EXTENSION: extensions.run,
}


async def run(session: Session, step: Step) -> bool:
    if session.peers_by_name:
        return False  # a conversation's model would know nothing of what it did
    workload = Workload(session, step)
    try:
        await _RUNNERS[step.op](workload)
    finally:
        workload.close()
    return True
