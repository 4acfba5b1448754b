"""Numbers, times and findings in words, for the summary, the page and the terminal."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

Json = dict[str, Any]
NOTHING = "\N{EN DASH}"
Name = Callable[[str], str]  # shows an id or a topic


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.{3 if abs(value) >= 1 else 2}g}"


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    for unit, length, least in (("days", 864e5, 2), ("h", 36e5, 2), ("min", 6e4, 2), ("s", 1e3, 1)):
        if ms >= least * length:
            return f"{_digits(ms / length)} {unit}"
    return f"{_digits(ms)} ms"


def size(count: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= length:
            return f"{_digits(count / length)} {unit}"
    return f"{_digits(count)} B"


def compact(count: float) -> str:
    for unit, length in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= length:
            return f"{_digits(count / length)}{unit}"
    return _digits(count)


def share(part: float, total: float) -> str:
    percent = 100 * part / total if total else 0
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%".replace(".0%", "%")


def moment(time: str | None) -> str:
    return NOTHING if time is None else f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M:%S}"


def period(start: str, end: str) -> str:
    first, last = moment(start), moment(end)
    if first == last:
        return f"at {first}"
    return f"from {first} to {last.removeprefix(first[:11])}"


def title(finding: Json, name: Name) -> str:
    who = name(finding["who"])
    match finding["cause"], finding["measure"]:
        case "service", "broker":
            return f"Service not taking requests: {who}"
        case "service", _:
            return f"Slow service: {who}"
        case "broker", _:
            return "Broker stall" if finding["pattern"] == "period" else "Slow broker"
        case "network", _:
            return f"Lossy link: {who}"
    return f"Slow or unanswered topic: {who}"


def times(entry: Json) -> str:
    """How often a rule was broken, by all or by one."""
    count = "once" if entry["count"] == 1 else f"{entry['count']:,} times"
    return f"at least {count}" if entry["count_is_minimum"] else count


def offenders(rule: Json) -> str:
    about = "about " if rule["offender_count_approximate"] else ""
    return about + counted(rule["offender_count"], "offender")


def sentence(finding: Json, name: Name) -> str:
    when = period(finding["start"], finding["end"])
    lead = {"period": "", "scattered": "now and then ", "throughout": "all the time "}
    when = lead[finding["pattern"]] + when
    return f"{when[0].upper()}{when[1:]}, {_effect(finding)}. {_reason(finding, name)}"


def _effect(finding: Json) -> str:
    timed_out = finding["timed_out"]
    answered = finding["requests"] - timed_out
    if not answered:
        return f"{counted(timed_out, 'request')} timed out"
    mean = duration(finding["slow_ms"])
    took = {
        "service": f"spent {mean} in the service",
        "broker": f"spent {mean} in the broker",
        "transit": f"spent {mean} on the way to and from the service",
        "latency": f"took {mean}",
    }[finding["measure"]]
    effect = f"{counted(answered, 'request')} {took} on average"
    if finding["usual_ms"] is not None:
        usual = duration(finding["usual_ms"])
        is_against_peers = finding["pattern"] == "throughout"
        effect += f", against {usual} " + ("in other services" if is_against_peers else "usually")
    return effect + (f", and {timed_out:,} more timed out" if timed_out else "")


def _reason(finding: Json, name: Name) -> str:
    match finding["cause"], finding["measure"]:
        case "service", "broker":
            return "Requests for other services went through, so this one was away or not reading."
        case "service", _:
            return "The broker had handed them over, and the service's link lost nothing."
        case "broker", _:
            count = finding["client_count"]
            who = name(finding["clients"][0]) if count == 1 else counted(count, "client")
            return (f"They came from {who}. " if count else "") + "The links lost nothing."
        case "network", _:
            return "Segments on this client's link were resent or came late while they were open."
    return "The capture shows no responder for them, so it cannot say where the time went."
