"""A run's capture, as tshark reads it."""

import subprocess
from collections import defaultdict
from dataclasses import replace

from tbus.conformance.reports import pcap
from tbus.conformance.transport.trace import EventKind
from tests.conformance.reports import samples


def tshark(report, tmp_path, display_filter, *fields):
    pcap.write(report, path := tmp_path / "run.pcap")
    command = ["tshark", "-nr", path, "-Y", display_filter, "-Tfields", *(f"-e{f}" for f in fields)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.split("\t") for line in output.splitlines()]


def exchanged(results):
    """The bytes by source and destination port."""
    flows = defaultdict(bytes)
    events = [(r.trace.started + e.time, e) for r in results if r.trace for e in r.trace.tcp_events]
    for _, event in sorted(events, key=lambda each: each[0]):
        ports = str(event.connection.suite.port), str(event.connection.subject.port)
        if event.data:
            flows[ports if event.what is EventKind.SENT else ports[::-1]] += event.data
    return flows


def captured(frames):
    flows = defaultdict(bytes)
    for source, destination, payload, *_ in frames:
        if payload:
            flows[source, destination] += bytes.fromhex(payload)
    return flows


def test_the_capture_holds_exactly_what_was_exchanged(tmp_path):
    report = samples.failing()
    expected = exchanged(report.results)
    report.results.append(report.results[0])  # two results may share a trace
    fields = "tcp.srcport", "tcp.dstport", "tcp.payload", "tcp.flags", "frame.time_delta"
    remarks = "tcp.analysis.flags", "tcp.analysis.reused_ports"
    frames = tshark(report, tmp_path, "tcp", *fields, *remarks)
    assert captured(frames) == expected
    assert all(float(delta) >= 0 and (reused or not odd) for *_, delta, odd, reused in frames)
    dialed = {int(frame[1]) for frame in frames if int(frame[3], 16) == 2}
    assert sorted(dialed) == pcap.listening_ports(report)
    connections = {e.connection for r in report.results if r.trace for e in r.trace.events}
    simulated = {ends.suite.port for ends in connections if ends.is_incoming}
    assert simulated and simulated <= dialed


def test_a_display_filter_finds_one_case_although_another_had_its_ports(tmp_path):
    report = samples.failing()
    result = samples.breaches(report)[0]
    later = replace(result.trace, started=result.trace.started + 3600)
    report.results.append(replace(result, trace=later))
    fields = "tcp.srcport", "tcp.dstport", "tcp.payload"
    frames = tshark(report, tmp_path, pcap.display_filter(result), *fields)
    assert captured(frames) == exchanged([result])
