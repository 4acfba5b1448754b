"""Timeouts that run out while a script plays.

The oracle cannot see the broker's clock. It knows only that a Timeout began after the PUBLISH was
sent and before its marker came back. So an item is surely alive for a while, then in doubt, and
then surely gone, however late this process or the broker runs.
"""

import asyncio
import math
import time

from tbus.codec import wire

from ..script import LONGEST_TIMER, Step
from .session import Session
from .state import KEPT, Explanation, Item

_STEP_SECONDS = 0.35  # a step that begins closer to a deadline may well end behind it
_CLOCK_SECONDS = 0.05  # by which two clocks may differ


def start(items: list[Item], sent_at: float) -> None:
    for item in items:
        if 0 < (timeout := item.packet.timeout or 0) <= LONGEST_TIMER:
            item.earliest_end = sent_at + timeout - _CLOCK_SECONDS
            item.latest_end = time.monotonic() + timeout + wire.EXPIRY_GRACE_SECONDS


def _timed(session: Session) -> list[Item]:
    """Those whose expiry would still change something."""
    is_open = (each for each in session.requests if each.state != "ended")
    return [
        each for each in {*session.model_store.possible, *is_open} if each.latest_end < math.inf
    ]


def age(session: Session) -> None:
    """Bring the model up to date, before a step."""
    now, model_store = time.monotonic(), session.model_store
    session.sure_until = math.inf
    for item in _timed(session):
        if now > item.latest_end:
            if model_store.may_have(item):
                session.coverage.rules.add("STORE-3")
                model_store.remove([item], Explanation("STORE-3", "its Timeout has run out"))
            if item.packet.request:
                session.advance(item, "timeout", "ended")
        elif now > item.earliest_end - _STEP_SECONDS:
            model_store.maybe_remove(item)
            if item.packet.request:
                item.state = "unknown"
        else:
            session.sure_until = min(session.sure_until, item.earliest_end)


async def wait(session: Session, step: Step) -> bool:
    """For some seconds, or until "before" or "after" the next Timeout runs out."""
    now, timed = time.monotonic(), _timed(session)
    moments = {
        "before": [each.earliest_end - _STEP_SECONDS - 0.1 for each in timed],
        "after": [each.latest_end + _CLOCK_SECONDS for each in timed],
    }.get(step.how, [now + step.seconds])
    moment = min((each for each in moments if each > now), default=None)
    if moment is None:
        return False
    session.tell(f"{moment - now:.1f} s pass")
    for item in session.model_store.possible:
        item.explanation = Explanation("REQ-6" if item.packet.response else "STORE-3", KEPT)
    await asyncio.sleep(moment - now)
    return True
