"""Which rule a shrunk failure breaks. What shrinking could not remove is part of the fault."""

from .oracle.session import SHOULDS
from .script import RUN, Op, Script, Step
from .trial import CRASH, DIFFERENCE, Failure

# These checks say only that service stopped, so the last step says under which rule.
_VAGUE = (CRASH, "closed", "marker")
_SPEAK_FOR_THEMSELVES = ("WIRE-1", "CONN-2", "CONN-4", "MSG-4")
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


def rule_of(failure: Failure, *, is_minimal: bool) -> str:
    script = failure.play.script
    if failure.check == DIFFERENCE or not script.steps:
        return failure.rule
    if failure.check == CRASH and failure.rule in SHOULDS:
        return "WIRE-5"  # whatever led to it, nothing excuses a crash
    has_timers = any(step.op is Op.WAIT for step in script.steps)
    if script.is_workload or has_timers or failure.rule in SHOULDS:
        return failure.rule
    if failure.rule in _SPEAK_FOR_THEMSELVES and failure.check != CRASH:
        return failure.rule
    # Of a script that is not shrunk, only the last step is known to matter.
    telling = script.steps if is_minimal else script.steps[-1:]
    for step in reversed(telling):
        if rule := _rule_of_manner(step):
            return rule
    if is_minimal and _turns_a_twin_away(script):
        return "CONN-3"
    if is_minimal and failure.check != "connack" and any(step.clean_start for step in telling):
        return "REQ-7"
    if failure.check in _VAGUE and failure.rule != "MESH-2":
        last = script.steps[-1]
        if is_minimal and (last.repeat > 1 or len(last.messages) > 1):
            return "WIRE-2"  # alone, each of its packets is served
        is_request = any(each.request for each in last.messages)
        return "REQ-1" if is_request else _RULE_OF_OP.get(last.op, failure.rule)
    return failure.rule


def _rule_of_manner(step: Step) -> str | None:
    manners = {
        "WIRE-5": step.op in (Op.DAMAGE, Op.WILD_TOPIC, Op.TOO_EARLY),
        "WIRE-2": step.cuts,
        "WIRE-4": step.reorder,
        "MESH-9" if step.is_neighbours or step.op is Op.ACKNOWLEDGE else "MSG-5": step.bulk,
        "WIRE-3": RUN.search(step.name)
        or any(each.length or RUN.search(each.topic) for each in step.messages),
    }
    return next((rule for rule, applies in manners.items() if applies), None)


def _turns_a_twin_away(script: Script) -> bool:
    online: set[str] = set()
    for step in script.steps:
        if step.op is Op.CONNECT and step.who in online:
            return True
        if step.op in (Op.CONNECT, Op.LEAVE):
            online ^= {step.who}
    return False
