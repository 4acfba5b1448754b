"""Playing one script against one broker."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tbus.conformance.engine.outcome import Breach, Inconclusive, ServerFull, Skip
from tbus.conformance.suites.tbus.harness.target import TBusTarget

from ..engine.outcome import Coverage, PlayMode, PlayResult, Violation
from . import workloads
from .oracle import (
    connections,
    expiry,
    forwarding,
    hostile,
    publishing,
    requests,
    stored,
    subscriptions,
)
from .oracle.deliveries import check_leftovers
from .oracle.session import Session
from .script import Op, Script, Step

# Each says whether the step applied.
_PLAYERS: dict[Op, Callable[[Session, Step], Awaitable[bool]]] = {
    Op.CONNECT: connections.connect,
    Op.LEAVE: connections.leave,
    Op.PING: connections.ping,
    Op.CROWD: connections.crowd,
    Op.SUBSCRIBE: subscriptions.subscribe,
    Op.UNSUBSCRIBE: subscriptions.unsubscribe,
    Op.PUBLISH: publishing.publish,
    Op.RESPOND: requests.respond,
    Op.CANCEL: requests.cancel,
    Op.ACKNOWLEDGE: forwarding.acknowledge,
    Op.LIMIT: stored.set_limit,
    Op.WILD_TOPIC: hostile.wild_topic,
    Op.TOO_EARLY: hostile.too_early,
    Op.DAMAGE: hostile.damage,
    Op.WAIT: expiry.wait,
}


async def play(
    target: TBusTarget, script: Script, coverage: Coverage, mode: PlayMode
) -> PlayResult[Script]:
    session = Session(target, script, coverage, mode)
    result = PlayResult(script, session.story, session.observations, session.trace, mode.waived)
    played: list[Step] = []
    try:
        await _play(session, played)
        session.needs_clean_up = session.is_over
    except Violation as violation:
        result.violation = _root_cause(session, violation)
    except (ServerFull, Inconclusive):
        result.is_complete = False
    except Skip as skip:
        result.is_complete, result.skipped = False, str(skip)
        coverage.skipped.add(result.skipped)
    finally:
        session.trace.verdict_at = len(session.trace.events)
        result.seconds = time.monotonic() - session.began
        await session.finish()
    if result.seconds > session.item_timeout - 1 and not script.is_workload:
        result.violation, result.is_complete = None, False  # items may have expired
    result.script = replace(script, steps=tuple(played))
    coverage.steps += len(result.story)
    for step in played if result.is_complete else ():
        if step.is_workload:
            name = f"{step.op} {step.how}".strip()
            coverage.depths[name] = max(coverage.depths.get(name, 0), step.repeat, len(step.words))
    return result


async def _play(session: Session, played: list[Step]) -> None:
    await session.open()
    if any(step.op is Op.LIMIT for step in session.script.steps):
        # Most brokers then drop what others have left in the store.
        limits = (
            session.limit_message(session.bystander, each)
            for each in (0, session.model_store.limit)
        )
        await session.bystander.send(*limits)
        await session.settle_bystander()
    for step in session.script.steps:
        played.append(step)
        session.just_published, session.rounds = [], None
        expiry.age(session)
        try:
            has_applied = await _PLAYERS.get(step.op, workloads.run)(session, step)
        finally:
            if session.rounds is not None:
                played[-1] = replace(step, repeat=session.rounds)
        if not has_applied:
            played.pop()
        elif session.is_over:
            return
        else:
            check_leftovers(session, session.just_published)
        if time.monotonic() - session.began > session.item_timeout / 2:
            return


def _root_cause(session: Session, violation: Violation) -> Violation:
    """A malformed packet explains whatever else went wrong."""
    for fault in session.wire_faults:
        return Violation("WIRE-1", "malformed", Breach("only well-formed packets", fault))
    violation.__traceback__ = violation.breach.__traceback__ = None
    return violation
