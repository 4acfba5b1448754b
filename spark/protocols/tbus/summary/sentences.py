"""Findings and violations in words."""

from tbus.spark.report.wording import Json, Name, counted, duration, period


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
