"""Puts the ports and extensions that the traffic shows into the plan, and explains an empty result.

The start of a few files gives a first plan. The run itself looks at every segment. In the rare case
that it finds a port that the plan lacked, or disproves what the plan presumed, it is repeated.
"""

from collections.abc import Sequence
from dataclasses import replace

from tbus.spark.capture.inputs import Input
from tbus.spark.capture.stats import CaptureStats
from tbus.spark.common.times import EARLIEST, LATEST
from tbus.spark.job import survey
from tbus.spark.job.survey import named_ports
from tbus.spark.report.wording import counted

from .detection import PortDetector
from .plan import Plan
from .rules.extensions import Observations


def survey_heads(plan: Plan, inputs: Sequence[Input]) -> CaptureStats:
    return survey.survey_heads(inputs, PortDetector(plan.wire, plan.retcp))


def with_ports(plan: Plan, stats: CaptureStats) -> Plan:
    plain, retcp = stats.server_ports(plan.ports)
    plain, retcp = plan.plain_ports | plain, plan.retcp_ports | retcp
    ports = plan.ports if plan.are_ports_given else plan.ports | plain | retcp
    return replace(plan, ports=ports, plain_ports=plain, retcp_ports=retcp)


def corrected(plan: Plan, stats: CaptureStats, observations: Observations) -> Plan | None:
    """The plan for another run, if the last one has shown this one to be wrong."""
    wider = with_ports(plan, stats)
    if wider.ports != plan.ports or (wider.retcp_ports - plan.retcp_ports) & plan.ports:
        return wider
    if observations.has_presumed_wrongly and not (plan.extensions_on or plan.extensions_off):
        on, off = observations.proven()
        return replace(plan, extensions_on=on, extensions_off=off)
    return None


def notes(plan: Plan, stats: CaptureStats, has_tbus: bool) -> list[str]:
    """Sentences on what was seen and is in no table."""
    plan, sentences = with_ports(plan, stats), []
    if left_out := (plan.plain_ports | plan.retcp_ports) - plan.ports:
        sentences.append(
            f"TBus was seen on {named_ports(left_out)},"
            f" but only {named_ports(plan.ports)} was read."
        )
    elif not has_tbus and (plan.since, plan.until) != (EARLIEST, LATEST):
        sentences.append("No TBus was found in the chosen time.")
        if plan.plain_ports or plan.retcp_ports:
            return sentences
    elif not has_tbus:
        sentences.append(_nothing_found(plan, stats))
    if not has_tbus and (busiest := survey.busiest_ports(stats)):
        sentences += busiest
        if not left_out and not plan.are_ports_given:
            sentences.append(
                "TBus inside TLS cannot be read. TBus in another dialect needs that dialect,"
                " and traffic that is all pings needs its port."
            )
    return sentences


def _nothing_found(plan: Plan, stats: CaptureStats) -> str:
    frames = sum(facts.frames for facts in stats.files.values())
    if not frames:
        return "No TBus was found: no frame could be read."
    if not stats.busiest_ports(1):
        return f"No TBus was found: there is no TCP in the {counted(frames, 'frame')}."
    return (
        f"No TBus was found on {named_ports(plan.ports) if plan.are_ports_given else 'any port'}."
    )
