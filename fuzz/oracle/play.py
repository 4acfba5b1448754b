"""Playing one script against one broker."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tbus.conformance.outcome import Breach, BrokerFull, Skip
from tbus.conformance.target import Target
from tbus.conformance.trace import Trace

from ..script import Op, Script, Step
from . import connections, forwarding, hostile, publishing, requests, stored, subscriptions
from .deliveries import check_leftovers
from .session import Coverage, Remark, Session, Violation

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
}


@dataclass
class Play:
    script: Script  # the steps that applied, up to the one that failed
    story: list[str]
    remarks: list[Remark]
    trace: Trace
    violation: Violation | None = None
    is_whole: bool = True  # false if the broker was full, or the script outlived its Timeouts


async def play(
    target: Target,
    script: Script,
    coverage: Coverage,
    patience: float | None,
    compares: bool = False,
) -> Play:
    """With no `patience`, every wait is as long as the rules allow."""
    session = Session(target, script, coverage, patience)
    session.compares = compares
    result = Play(script, session.story, session.remarks, session.trace)
    played: list[Step] = []
    try:
        await _play(session, played)
        session.is_suspect = session.is_over
    except Violation as violation:
        result.violation = _sharpened(session, violation)
    except (BrokerFull, Skip):
        result.is_whole = False
    finally:
        session.trace.verdict_at = len(session.trace.events)
        await session.finish()
    if time.monotonic() - session.began > session.life - 1:
        result.violation, result.is_whole = None, False  # items may have expired
    result.script = replace(script, steps=tuple(played))
    return result


async def _play(session: Session, played: list[Step]) -> None:
    await session.open()
    if any(step.op is Op.LIMIT for step in session.script.steps):
        # Most brokers then drop what others have left in the store.
        limits = (
            session.limit_message(session.bystander, each) for each in (0, session.stock.limit)
        )
        await session.bystander.send(*limits)
        await session.settle_bystander()
    for step in session.script.steps:
        played.append(step)
        session.fresh = []
        if await _PLAYERS[step.op](session, step):
            if session.is_over:
                return
            check_leftovers(session, session.fresh)
        else:
            played.pop()
        if time.monotonic() - session.began > session.life / 2:
            return


def _sharpened(session: Session, violation: Violation) -> Violation:
    """A malformed packet explains whatever else went wrong."""
    for fault in session.wire_faults:
        return Violation("WIRE-1", "malformed", Breach("only well-formed packets", fault))
    violation.__traceback__ = violation.breach.__traceback__ = None
    return violation
