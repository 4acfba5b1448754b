"""Which rule a shrunk failure breaks. What shrinking could not remove is part of the fault."""

from tbus.spec import RULES, Level

from ..engine.outcome import CRASH, DIFFERENCE, Failure
from .script import RUN, Op, Script, Step

SHOULDS = frozenset(each.id for each in RULES.values() if each.level is Level.SHOULD)

# These checks say only that service stopped, so the rule is taken from the last step.
_VAGUE = (CRASH, "closed", "marker")
_NEVER_REASSIGNED = ("WIRE-1", "CONN-2", "CONN-4", "MSG-4")
_RULE_OF_OP = {
    Op.PING: "CONN-7",
    Op.SUBSCRIBE: "SUB-1",
    Op.UNSUBSCRIBE: "SUB-6",
    Op.RESPOND: "REQ-2",
    Op.CANCEL: "REQ-4",
    Op.ACKNOWLEDGE: "MESH-3",
    Op.LIMIT: "STORE-4",
    Op.LEAVE: "CONN-6",
}


def rule_of(failure: Failure[Script], *, is_minimal: bool) -> str:
    script = failure.play.script
    if failure.check == DIFFERENCE or not script.steps:
        return failure.rule
    if failure.check == CRASH and failure.rule in SHOULDS:
        return "WIRE-5"  # whatever led to it, nothing excuses a crash
    has_timers = any(step.op is Op.WAIT for step in script.steps)
    if script.is_workload or has_timers or failure.rule in SHOULDS:
        return failure.rule
    if failure.rule in _NEVER_REASSIGNED and failure.check != CRASH:
        return failure.rule
    # Unless the script is fully shrunk, only its last step is known to matter.
    relevant = script.steps if is_minimal else script.steps[-1:]
    for step in reversed(relevant):
        if rule := _rule_of_how_it_is_sent(step):
            return rule
    if is_minimal and _connects_an_id_twice(script):
        return "CONN-3"
    if is_minimal and failure.check != "connack" and any(step.clean_start for step in relevant):
        return "REQ-7"
    if failure.check in _VAGUE and failure.rule != "MESH-2":
        last = script.steps[-1]
        if is_minimal and (last.repeat > 1 or len(last.messages) > 1):
            return "WIRE-2"  # each of its packets is served if it is sent alone
        is_request = any(each.request for each in last.messages)
        return "REQ-1" if is_request else _RULE_OF_OP.get(last.op, failure.rule)
    return failure.rule


def _rule_of_how_it_is_sent(step: Step) -> str | None:
    ways = {
        "WIRE-5": step.op in (Op.DAMAGE, Op.WILD_TOPIC, Op.TOO_EARLY),
        "WIRE-2": step.cuts,
        "WIRE-4": step.reorder,
        "MESH-9" if step.is_neighbours or step.op is Op.ACKNOWLEDGE else "MSG-5": step.bulk,
        "WIRE-3": RUN.search(step.name)
        or any(each.length or RUN.search(each.topic) for each in step.messages),
    }
    return next((rule for rule, applies in ways.items() if applies), None)


def _connects_an_id_twice(script: Script) -> bool:
    online: set[str] = set()
    for step in script.steps:
        if step.op is Op.CONNECT and step.who in online:
            return True
        if step.op in (Op.CONNECT, Op.LEAVE):
            online ^= {step.who}
    return False
