"""The --pcap report, and how to find a case in it."""

import math
from pathlib import Path

from tbus.common.address import Address
from tbus.common.pcap import Capture, End

from ..engine.outcome import Report, Result
from ..transport.trace import Endpoints, EventKind, Trace
from .files import replacing


def write(report: Report, path: Path) -> None:
    write_traces(_traces(report), path)


def write_traces(traces: list[Trace], path: Path) -> None:
    timeline = [
        (trace.started + event.time, number, event)
        for number, trace in enumerate(traces)
        for event in trace.tcp_events
    ]
    timeline.sort(key=lambda entry: entry[0])
    connections: dict[tuple[int, Endpoints], tuple[End, End]] = {}
    with replacing(path) as file:
        capture = Capture(file)
        for time, number, event in timeline:
            key = number, event.connection
            if event.what is EventKind.OPENED:
                connections[key] = _connect(capture, time, event.connection)
            suite, subject = connections[key]
            match event.what:
                case EventKind.SENT:
                    suite.send(time, event.data)
                case EventKind.RECEIVED:
                    subject.send(time, event.data)
                case EventKind.CLOSED | EventKind.HALF_CLOSED:
                    suite.finish(time)
                case EventKind.RESET:
                    suite.reset(time)
                case EventKind.SERVER_CLOSED | EventKind.CLIENT_CLOSED:
                    subject.finish(time)
                    suite.finish(time)


def display_filter(result: Result) -> str:
    """Wireshark's filter for the frames of one case. Empty if the capture has none."""
    trace = result.trace
    if not trace or not (events := trace.tcp_events):
        return ""
    ports = sorted({_client_and_server(event.connection)[0].port for event in events})
    # The times tell it from other cases that were given the same ports.
    first = math.floor((trace.started + events[0].time) * 1000) / 1000
    last = math.ceil((trace.started + events[-1].time) * 1000) / 1000
    return (
        f"tcp.port in {{{', '.join(map(str, ports))}}}"
        f" && frame.time_epoch >= {first:.3f} && frame.time_epoch <= {last:.3f}"
    )


def listening_ports(report: Report) -> list[int]:
    """The ports that Wireshark has to decode as the protocol: the servers', and the suite's own."""
    connections = {event.connection for trace in _traces(report) for event in trace.tcp_events}
    return sorted({_client_and_server(ends)[1].port for ends in connections})


def _traces(report: Report) -> list[Trace]:
    # A case that answers for the whole run shares the trace of the case that showed the fault.
    return list({id(each.trace): each.trace for each in report.results if each.trace}.values())


def _client_and_server(ends: Endpoints) -> tuple[Address, Address]:
    return (ends.subject, ends.suite) if ends.is_incoming else (ends.suite, ends.subject)


def _connect(capture: Capture, time: float, ends: Endpoints) -> tuple[End, End]:
    """The suite's end, then the subject's."""
    client, server = capture.connect(time, *_client_and_server(ends))
    return (server, client) if ends.is_incoming else (client, server)
