"""The content of summary.json. Scripts rely on its keys: add more, and never change one."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import pyarrow as pa

from tbus.common.version import VERSION

from ..common.tables import FORMAT_VERSION
from ..common.times import EARLIEST, LATEST
from ..job import survey
from ..report import capture
from ..report.clock import iso, with_iso_times
from ..report.headline import Point, damaged_files, gaps, headline_of
from ..report.traffic import over_time
from ..report.wording import Json, counted, size
from .bucket import Plan
from .tally import Tally

_TYPES, _FAULTS, _PORTS = 100, 30, 10


def summarize(plan: Plan, tally: Tally, files: pa.Table, zone: ZoneInfo) -> Json:
    traffic, totals, connections = tally.traffic.rows, tally.totals, tally.endings.rows.sum()
    busiest = [] if connections else tally.stats.busiest_ports(_PORTS)
    variants = tally.variants.rows.by_name()
    summary: Json = {
        "format_version": FORMAT_VERSION,
        "tool_version": VERSION,
        "protocol": plan.format.title,
        **capture.file_facts(files, zone),
        "connections": connections,
        "packets": traffic.sum(),
        "malformed_packets": totals["malformed"],
        "resynced_packets": totals["resynced"],
        "bytes": traffic.sum("bytes"),
        "unread_bytes": totals["unread_bytes"],
        "ports": sorted(plan.ports),
        "timezone": str(zone),
        "since": iso(None if plan.since == EARLIEST else plan.since, zone),
        "until": iso(None if plan.until == LATEST else plan.until, zone),
        "first_time": iso(int(traffic["first"].min()), zone) if len(traffic) else None,
        "last_time": iso(int(traffic["last"].max()), zone) if len(traffic) else None,
        "traffic": over_time(tally.traffic, zone, "server"),
        **_types(tally),
        "variants": {name: each.sum() for name, each in variants.items() if name},
        "malformed_by_reason": _faults(tally),
        "first_malformed": [with_iso_times(row, zone) for row in tally.first_malformed.rows],
        "busiest_connections": [with_iso_times(row, zone) for row in tally.busiest.rows],
        "endings": {name: each.sum() for name, each in tally.endings.rows.by_name().items()},
        "losses": {
            "connections": totals["lossy_connections"],
            **{name: totals[name] for name in capture.TROUBLES},
            "worst": [with_iso_times(row, zone) for row in tally.lossy.rows],
        },
        "other_protocols": [
            {"kind": kind, "connections": count, "bytes": tally.other_bytes[kind]}
            for kind, count in sorted(tally.other_connections.items())
        ],
        "busiest_ports": [{"port": port, "segments": count} for port, count in busiest],
    }
    points = [*damaged_files(summary), *_findings(plan, summary), *gaps(summary)]
    all_is_well = Point("ok", None, f"{counted(summary['packets'], 'packet')}, all well-formed")
    return summary | {
        "notes": list(_notes(summary, tally)),
        "headline": headline_of(points or [all_is_well], summary),
    }


def _types(tally: Tally) -> Json:
    ranked = tally.types.rows.busiest(_TYPES, "count")
    types = [
        {
            "type": name,
            "packets": cells.sum(),
            "from_clients": cells.where(cells.buckets == 1).sum(),
            "bytes": cells.sum("bytes"),
        }
        for name, cells in ranked
    ]
    return {"packet_types": types, "packet_types_approximate": tally.types.is_pruned}


def _faults(tally: Tally) -> list[Json]:
    ranked = tally.faults.rows.busiest(_FAULTS, "count")
    parts = ((*name.rpartition("\n"), cells.sum()) for name, cells in ranked)
    return [{"field": field, "why": why, "packets": count} for field, _, why, count in parts]


def _findings(plan: Plan, summary: Json) -> Iterator[Point]:
    title, ports = summary["protocol"], survey.named_ports(plan.ports)
    if not summary["frames"]:
        was_damaged = summary["files_with_errors"]
        yield Point("error", None, "No frame was read" if was_damaged else "Nothing was captured")
    elif not summary["packets"]:
        when = " in the chosen time" if summary["since"] or summary["until"] else ""
        yield Point("error", None, f"No {title} packet was found on {ports}{when}")
    if count := summary["malformed_packets"]:
        yield Point("error", "malformed", counted(count, "malformed packet"))
    if count := summary["unread_bytes"]:
        yield Point("warning", "connections", f"{size(count)} could not be read as packets")
    if count := summary["resynced_packets"]:
        yield Point("warning", None, f"{counted(count, 'packet')} found by searching")


def _notes(summary: Json, tally: Tally) -> Iterator[str]:
    if summary["resynced_packets"]:
        yield (
            "After a late start, a gap or a malformed packet, the next packet was searched for."
            " Other bytes can look like packets, so the column resynced marks all from there on."
        )
    has_traffic = tally.stats.has_traffic_on(frozenset(summary["ports"]))
    if summary["frames"] and not summary["connections"]:
        yield from survey.busiest_ports(tally.stats)
        if not (has_traffic and (summary["since"] or summary["until"])):
            yield "If the server listens on another port, name it with --port."
