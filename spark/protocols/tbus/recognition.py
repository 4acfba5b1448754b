"""What the traffic says of itself, turned into a plan and into words.

The heads of a few files give a first plan. The run itself looks at every segment, and is repeated
in the rare case that it finds a port that the plan lacked, or disproves what it presumed.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tbus.spark.capture.inputs import Input
from tbus.spark.capture.reading import survey_split
from tbus.spark.capture.splits import Split
from tbus.spark.capture.stats import Census

from .detection import Scout
from .plan import EARLIEST, LATEST, Plan
from .rules.extensions import Observations

_HEAD_BYTES, _MOST_HEADS = 4 << 20, 3
_MOST_SMALL_FILES = 32
_NAMED_PORTS = 5


def scout_for(plan: Plan) -> Scout:
    return Scout(plan.model, plan.retcp.model, plan.plain_ports, plan.retcp_ports, plan.ports)


def survey_heads(plan: Plan, inputs: Sequence[Input]) -> Census:
    """On the driver. Small captures are surveyed whole."""
    scout, census = Scout(plan.model, plan.retcp.model), Census()
    is_whole = are_small(inputs)
    for each in inputs if is_whole else inputs[:: -(-len(inputs) // _MOST_HEADS)]:
        census.merge(survey_split(scout, Split(each, stop=None if is_whole else _HEAD_BYTES)))
    return census


def are_small(inputs: Sequence[Input]) -> bool:
    return len(inputs) <= _MOST_SMALL_FILES and sum(each.size for each in inputs) <= _HEAD_BYTES


def with_ports(plan: Plan, census: Census) -> Plan:
    plain, retcp = census.broker_ports(plan.ports)
    plain, retcp = plan.plain_ports | plain, plan.retcp_ports | retcp
    ports = plan.ports if plan.are_ports_given else plan.ports | plain | retcp
    return replace(plan, ports=ports, plain_ports=plain, retcp_ports=retcp)


def corrected(plan: Plan, census: Census, observations: Observations) -> Plan | None:
    """The plan for another run, if the last one has shown this one to be wrong."""
    wider = with_ports(plan, census)
    if wider.ports != plan.ports or (wider.retcp_ports - plan.retcp_ports) & plan.ports:
        return wider
    if observations.has_presumed_wrongly and not (plan.extensions_on or plan.extensions_off):
        on, off = observations.proven()
        return replace(plan, extensions_on=on, extensions_off=off)
    return None


def notes(plan: Plan, census: Census, has_tbus: bool) -> list[str]:
    """Sentences on what was seen and is in no table."""
    plan, sentences = with_ports(plan, census), []
    if left_out := (plan.plain_ports | plan.retcp_ports) - plan.ports:
        sentences.append(
            f"TBus was seen on {_ports(left_out)}, but only {_ports(plan.ports)} was read."
        )
    elif not has_tbus and (plan.since, plan.until) != (EARLIEST, LATEST):
        sentences.append("No TBus was found in the chosen time.")
        if plan.plain_ports or plan.retcp_ports:
            return sentences
    elif not has_tbus:
        sentences.append(_nothing_found(plan, census))
    if not has_tbus and (busiest := census.busiest_ports(_NAMED_PORTS)):
        named = ", ".join(_described(census, port, count) for port, count in busiest)
        sentences.append(f"The busiest TCP ports: {named}.")
        if not left_out and not plan.are_ports_given:
            sentences.append(
                "TBus inside TLS cannot be read. TBus in another dialect needs that dialect,"
                " and traffic that is all pings needs its port."
            )
    return sentences


def _nothing_found(plan: Plan, census: Census) -> str:
    frames = sum(facts.frames for facts in census.files.values())
    if not frames:
        return "No TBus was found: no frame could be read."
    if not census.busiest_ports(1):
        return f"No TBus was found: there is no TCP in the {_counted(frames, 'frame')}."
    return f"No TBus was found on {_ports(plan.ports) if plan.are_ports_given else 'any port'}."


def _described(census: Census, port: int, segments: int) -> str:
    protocols = sorted(name for seen, name in census.signs.protocols if seen == port)
    return f"{port} ({', '.join([*protocols, _counted(segments, 'segment')])})"


def _ports(ports: Collection[int]) -> str:
    return f"port {', '.join(map(str, sorted(ports)))}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
