"""Running one case on a server, once."""

import asyncio
import time
from typing import Any

from .case import Case
from .excerpt import write_lines
from .harness import Harness
from .outcome import Attempt, Breach, Inconclusive, ServerFull, Skip

# Every wait has a deadline of its own. This catches a server that meets each of them only just.
_LONGEST_CASE_TIMEOUTS = 40


async def attempt(case: Case, harness: Harness[Any]) -> Attempt:
    trace = harness.trace
    record = Attempt(case=case, trace=trace, decoder=harness.decoder, alone=harness.careful)
    try:
        await _play(case, harness, record)
        trace.verdict_at = trace.verdict_at or len(trace.events)
        record.used, record.depth = set(harness.used), harness.depth
        record.unanswered_since = harness.unanswered_since
        await harness.clean_up(stored=case.stored > 0 and not isinstance(record.problem, Skip))
    finally:
        harness.close()
    await harness.after_close()
    record.wire_faults = harness.wire_faults
    record.seconds = time.monotonic() - trace.origin
    breach = record.problem if isinstance(record.problem, Breach) else None
    if breach or record.wire_faults:
        write_lines(trace, harness.decoder, case.rule.role, breach)
    harness.forget()
    return record


async def _play(case: Case, harness: Harness[Any], record: Attempt) -> None:
    target = harness.target
    longest = _LONGEST_CASE_TIMEOUTS * (target.timeout + target.slack)
    longest += 20 * target.depth_seconds
    try:
        await harness.prepare(case)
        async with asyncio.timeout(longest):
            record.observation = await case.script(harness, *case.arguments) or ""
    except (Breach, Skip, Inconclusive, ServerFull) as problem:
        # A traceback would keep the case's sockets and buffers alive until the run ends.
        problem.__context__ = None
        record.problem = problem.with_traceback(None)
        if isinstance(problem, Breach):
            problem.follows_timer = harness.waited_for_timer
    except TimeoutError:
        record.problem = Skip(f"it was still running after {longest:.0f} s; raise --timeout")
