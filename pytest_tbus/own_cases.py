"""The cases that a user writes in test modules."""

import inspect
import linecache
import traceback
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, overload

import pytest

from tbus.conformance.engine.case import Case, Script
from tbus.conformance.engine.outcome import Breach, Inconclusive, ServerFull, Skip
from tbus.conformance.suites.tbus.harness.bus import Bus as Bus
from tbus.conformance.suites.tbus.registry import KNOWN_RULES, REGISTRY
from tbus.spec.rules import Level, Rule

OWN_RULE = KNOWN_RULES["OWN-1"] = Rule(
    id="OWN-1",
    level=Level.MUST,
    role="broker",
    section="Your own cases",
    title="The broker passes your cases",
    text="The broker passes each of your cases that names no rule.",
    link="manual/pytest.html#your-own-cases",
)
# Begins the reason of a skip that is no verdict on the broker, but must fail the test.
BROKEN = "the case itself raised an exception:\n"
EXPECTED = "expected to fail: "  # the same for `pytest.xfail`


@overload
def case(rule: Script, /) -> Script: ...
@overload
def case(rule: str = ..., /, **needs: Any) -> Callable[[Script], Script]: ...
def case(rule: Any = OWN_RULE.id, /, **needs: Any) -> Any:
    """Make an `async def` that takes a `Bus` a conformance case, of a rule or of none."""
    if callable(rule):
        return case()(rule)

    def register(script: Script) -> Script:
        # As with tests, two modules may use one name. The suite may have it too.
        name = needs.get("name") or script.__name__.replace("_", "-")
        taken = {each.id.partition(".")[0] for each in REGISTRY.cases()}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        free = next(each for each in names if f"{rule}/{each}" not in taken)
        named: dict[str, Any] = needs | {"name": free}
        return REGISTRY.case(rule, **named)(script)

    return register


def guarded(own: Case) -> Case:
    """The case, with `assert` and pytest's outcomes in the engine's terms."""

    async def script(*arguments: Any) -> str | None:
        try:
            if not inspect.iscoroutinefunction(own.script):
                raise Skip(f"{BROKEN}TypeError: a case must be an `async def`")
            seen = await own.script(*arguments)
        except (Breach, Skip, Inconclusive, ServerFull):
            raise
        except pytest.skip.Exception as skip:
            raise Skip(skip.msg) from None
        except pytest.xfail.Exception as xfail:
            raise Skip(f"{EXPECTED}{xfail.msg}") from None
        except (AssertionError, pytest.fail.Exception) as error:
            said = str(error).partition("\n")[0].removeprefix("assert ") or "it is false"
            raise Breach(_failed_line(error, own), said) from None
        except Exception as error:
            below = error.__traceback__ and error.__traceback__.tb_next
            raise Skip(BROKEN + "".join(traceback.format_exception(None, error, below))) from None
        return None if seen is None else str(seen)

    return replace(own, script=script)


def _failed_line(error: BaseException, own: Case) -> str:
    path = inspect.getfile(inspect.unwrap(own.script))
    steps = traceback.walk_tb(error.__traceback__)
    number = [line for frame, line in steps if frame.f_code.co_filename == path][-1]
    return f"{linecache.getline(path, number).strip().removeprefix('assert ')} (line {number})"
