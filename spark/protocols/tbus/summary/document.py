"""The content of summary.json. Scripts rely on its keys: add more, and never change one."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import pyarrow as pa

from tbus.common.version import VERSION
from tbus.spark.common.tables import FORMAT_VERSION
from tbus.spark.report.capture import TROUBLES, file_facts
from tbus.spark.report.cells import Cells
from tbus.spark.report.clock import iso, with_iso_times
from tbus.spark.report.histograms import timed
from tbus.spark.report.names import Spelling
from tbus.spark.report.rows import Rows
from tbus.spark.report.traffic import over_time
from tbus.spark.report.wording import Json
from tbus.spec.protocols.tbus.extensions import all_rules

from ..rules.findings import MOST_PER_RULE
from . import sentences
from .findings import Finding, find
from .headline import headline
from .latency import latency, outcomes
from .tally import SEGMENT_PAYLOAD, Tally

_SEGMENT_HEADERS = 40  # IPv4 and TCP, without options
_RANKED, _FINDINGS, _NAMED, _OFFENDERS = 15, 30, 10, 200


def summarize(
    tally: Tally,
    files: pa.Table,
    *,
    ports: Sequence[int],
    busiest_ports: list[tuple[int, int]],
    zone: ZoneInfo,
    since: int | None,
    until: int | None,
    notes: Sequence[str] = (),
) -> Json:
    """`busiest_ports` holds each TCP port with its count of segments; times are nanoseconds."""
    traffic, requests = tally.traffic.rows, tally.requests
    by_outcome = outcomes(requests.overall.rows.by_name().get("latency"))
    links = [with_iso_times(row, zone) for row in tally.lossy_links.rows]
    found = find(requests)
    explained = [each for each in found if each.cause]
    unexplained = [each for each in found if not each.cause]
    evidence = (requests.service, requests.lossy, requests.unsplit)
    has_tbus = bool(len(traffic) or len(tally.endings.rows))
    busiest = [] if has_tbus else sorted(busiest_ports, key=lambda each: (-each[1], each[0]))
    summary: Json = {
        "format_version": FORMAT_VERSION,
        "tool_version": VERSION,
        **file_facts(files, zone),
        "connections": tally.endings.rows.sum(),
        "packets": traffic.sum(),
        "requests": sum(by_outcome.values()),
        "violations": tally.violations.total(),
        "bytes": traffic.sum("bytes"),
        "ports": [int(port) for port in ports],
        "timezone": str(zone),
        "since": iso(since, zone),
        "until": iso(until, zone),
        "first_time": iso(int(traffic["first"].min()), zone) if len(traffic) else None,
        "last_time": iso(int(traffic["last"].max()), zone) if len(traffic) else None,
        "findings": [_finding(each, links, zone) for each in explained[:_FINDINGS]],
        "unexplained": [_finding(each, links, zone) for each in unexplained[:_FINDINGS]],
        "findings_approximate": any(cells.is_pruned for cells in evidence),
        "findings_omitted": len(explained[_FINDINGS:]) + len(unexplained[_FINDINGS:]),
        "outcomes": by_outcome,
        "failures": _failures(tally),
        "latency": latency(requests, zone),
        "slowest_requests": [with_iso_times(row, zone) for row in requests.slowest.rows],
        "traffic": over_time(tally.traffic, zone, "broker"),
        "packet_types": _packet_types(tally.types.rows),
        "topics": _topics(tally.topics),
        "clients": _clients(tally.clients),
        "endings": {name: each.sum() for name, each in tally.endings.rows.by_name().items()},
        "bulk": _bulk(tally),
        "violations_by_rule": _violations(tally, zone),
        "losses": {
            "connections": tally.totals["lossy_connections"],
            **{name: tally.totals[name] for name in TROUBLES},
            "worst": links[:_RANKED],
        },
        "not_tbus": [
            {"kind": kind, "connections": count, "bytes": tally.foreign_bytes[kind]}
            for kind, count in sorted(tally.foreign_connections.items())
        ],
        "busiest_ports": [
            {"port": int(port), "segments": int(count)} for port, count in busiest[:_NAMED]
        ],
        "notes": list(notes),
        "extensions": dict(sorted(tally.extensions.items())),
        "retcp": {
            "connections": tally.totals["retcp"],
            "resent_frames": tally.totals["retcp_resent"],
        },
    }
    name = Spelling(summary)
    for each in summary["findings"] + summary["unexplained"]:
        each |= {"title": sentences.title(each, name), "text": sentences.sentence(each, name)}
    return summary | {"headline": headline(summary)}


def _finding(finding: Finding, links: list[Json], zone: ZoneInfo) -> Json:
    episode = finding.episode
    own = [link for link in links if finding.who in (link["client_id"], link["connection"])]
    return {
        "cause": finding.cause,
        "who": finding.who,
        "pattern": episode.pattern,
        "start": iso(episode.start, zone),
        "end": iso(episode.end, zone),
        "requests": episode.slow.sum(),
        "timed_out": episode.slow.sum() - timed(episode.slow).sum(),
        "measure": finding.measure,
        "slow_ms": None if episode.mean_ms is None else round(episode.mean_ms, 3),
        "usual_ms": None if episode.usual_ms is None else float(f"{episode.usual_ms:.2g}"),
        "client_count": len(finding.clients),
        "clients": finding.clients[:_NAMED],
        "connections": [link["connection"] for link in own[:_NAMED] if finding.cause == "network"],
    }


def _in_bucket(cells: Rows, bucket: int) -> Rows:
    return cells.where(cells.buckets == bucket)


def _own_bytes(name: str, cells: Rows, types: Rows) -> int:
    """A BULK is left with its header: the packets inside it count under their own types."""
    inside = _in_bucket(types, 1).sum("bytes") if name == "BULK" else 0
    return max(0, cells.sum("bytes") - inside)


def _packet_types(types: Rows) -> list[Json]:
    return [
        {
            "type": name,
            "packets": cells.sum(),
            "in_bulk": _in_bucket(cells, 1).sum(),
            "bytes": _own_bytes(name, cells, types),
        }
        for name, cells in types.busiest(len(types), "count")
    ]


def _topics(cells: Cells) -> Json:
    ranked = cells.rows.busiest(_RANKED, "count")
    busiest = [
        {
            "name": name,
            "published": _in_bucket(rows, 1).sum(),
            "delivered": _in_bucket(rows, 0).sum(),
            "payload_bytes": rows.sum("bytes"),
        }
        for name, rows in ranked
    ]
    count = None if cells.is_pruned else cells.rows.name_count()
    return {"count": count, "approximate": cells.is_pruned, "busiest": busiest}


def _clients(cells: Cells) -> Json:
    ranked = cells.rows.busiest(_RANKED, "packets_sent", "packets_received")
    busiest = [
        {"name": name, "connections": rows.sum()}
        | {column: rows.sum(column) for column in rows.values if column != "count"}
        for name, rows in ranked
    ]
    count = None if cells.is_pruned else cells.rows.name_count()
    return {"count": count, "approximate": cells.is_pruned, "busiest": busiest}


def _bulk(tally: Tally) -> Json:
    types = tally.types.rows
    bulks, inside = types.by_name().get("BULK"), _in_bucket(types, 1).sum()
    own_bytes = 0 if bulks is None else _own_bytes("BULK", bulks, types)
    saved_segments = inside - tally.totals["bulk_segments"]
    return {
        "bulks": 0 if bulks is None else bulks.sum(),
        "packets_inside": inside,
        "saved_bytes": saved_segments * _SEGMENT_HEADERS - own_bytes,
        "method": (
            f"An estimate: {_SEGMENT_HEADERS} bytes of TCP/IP headers for each packet inside, as "
            "if it had a segment of its own, less the same for the segments of "
            f"{SEGMENT_PAYLOAD} bytes that the BULK needs, less the BULK's own header."
        ),
    }


def _failures(tally: Tally) -> list[Json]:
    """The topics with most failed requests, for each kind of failure."""
    return [
        {"failure": failure, "topic": topic, "requests": rows.sum()}
        for failure, topics in sorted(tally.failures.items())
        for topic, rows in topics.rows.busiest(_NAMED, "count")
    ]


def _violations(tally: Tally, zone: ZoneInfo) -> list[Json]:
    """MUST rules come first."""
    entries: list[Json] = []
    for name, count in tally.violations.items():
        rule, offenders = all_rules().get(name), tally.offenders[name]
        worst = [with_iso_times(row, zone) for row in offenders.rows[:_OFFENDERS]]
        for each in worst:  # past that many, a connection's violations are not recorded
            each["count_is_minimum"] = offenders.is_pruned or each["count"] >= MOST_PER_RULE
        entries.append(
            {
                "rule": name,
                "title": rule and rule.title,
                "level": rule and rule.level.value,
                "text": rule and rule.text,
                "count": count,
                "count_is_minimum": worst[0]["count"] >= MOST_PER_RULE,
                "examples": [with_iso_times(row, zone) for row in tally.examples[name].rows],
                "offender_count": offenders.count,
                "offender_count_approximate": not offenders.is_count_exact,
                "offenders": worst,
            }
        )
    return sorted(entries, key=lambda each: (each["level"] != "MUST", -each["count"], each["rule"]))
