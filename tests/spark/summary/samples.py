"""Rows of the tables with known truth, and summaries of them."""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from tbus.spark.common.tables import FILES
from tbus.spark.common.times import SECOND
from tbus.spark.protocols.tbus.summary.document import summarize
from tbus.spark.protocols.tbus.summary.tally import Tally
from tbus.spark.protocols.tbus.tables import CONNECTIONS, REQUESTS, VIOLATIONS

START = 1_700_000_000 * SECOND  # 2023-11-14 22:13:20 UTC
SERVICES = {"billing": 8.0, "search": 40.0, "stock": 2.0, "users": 1.0}  # with their usual ms
PACKETS = pa.schema(
    {
        **dict.fromkeys(("type", "topic"), pa.string()),
        **dict.fromkeys(("time_ns", "size", "payload_size"), pa.int64()),
        **dict.fromkeys(("from_client", "in_bulk"), pa.bool_()),
    }
)


class Requests:
    """Healthy requests, in columns that a test then spoils."""

    def __init__(self, count=20_000, seconds=3600, seed=0, jitter=0.5):
        self.random = random = np.random.default_rng(seed)
        self.second = np.sort(random.uniform(0, seconds, count))
        service = random.integers(0, len(SERVICES), count)
        self.responder = np.array(list(SERVICES), object)[service]
        self.topic = self.responder + "/get"
        self.client = np.array([f"web-{n}" for n in range(8)], object)[random.integers(0, 8, count)]
        usual = np.array(list(SERVICES.values()))[service]
        self.service = usual * random.lognormal(0, jitter, count)
        self.broker_in, self.broker_out = 0.1 * random.lognormal(0, jitter, (2, count))
        self.requester_losses, self.responder_losses = np.zeros((2, count), np.int64)
        self.outcome = np.full(count, "answered", object)

    def during(self, start, end):
        return (self.second >= start) & (self.second < end)

    def chance(self, share):
        return self.random.random(len(self.second)) < share

    def table(self, without=()):
        times = START + (self.second * SECOND).astype(np.int64)
        unanswered = self.outcome != "answered"
        columns = {
            "time": times // 1000,
            "time_ns": times,
            "connection": "link of " + self.client,
            "client_id": self.client,
            "topic": self.topic,
            "timeout": np.full(len(times), 5),
            "responder": self.responder,
            "responder_connection": "link of " + self.responder,
            "outcome": self.outcome,
            "failure": np.where(self.outcome == "failed", "HandlerFailed", None),
            "latency_ms": pa.array(
                self.broker_in + self.service + self.broker_out, mask=unanswered
            ),
            "broker_in_ms": self.broker_in,
            "service_ms": pa.array(self.service, mask=unanswered),
            "broker_out_ms": pa.array(self.broker_out, mask=unanswered),
            "requester_losses": self.requester_losses,
            "responder_losses": self.responder_losses,
            "file": ["captures/night.pcap"] * len(times),
            "frame": np.arange(len(times)) + 1,
        }
        kept = {name: column for name, column in columns.items() if name not in without}
        return pa.table(
            {name: kept.get(name, pa.nulls(len(times))) for name in REQUESTS.names}
        ).cast(REQUESTS)


def three_incidents(**options):
    """Returns the requests, and which of them each cause made slow."""
    requests = Requests(**options)
    hit = {
        "service": requests.during(600, 750) & (requests.responder == "billing"),
        "broker": requests.during(1800, 1830),
        "network": requests.during(2700, 3200) & (requests.responder == "stock"),
    }
    hit["network"] &= requests.chance(0.3)
    requests.service[hit["service"]] += 900
    requests.broker_in[hit["broker"]] += 1500
    requests.service[hit["network"]] += 220
    requests.responder_losses[hit["network"]] = 1
    return requests, hit


def packets(*rows):
    usual = {"type": "PUBLISH", "time_ns": START, "size": 20, "from_client": True, "in_bulk": False}
    return pa.Table.from_pylist([usual | row for row in rows], PACKETS)


def packets_of(requests):
    """Each request on its way to the broker, and on to its responder."""
    count = requests.num_rows
    both = pa.concat_tables([requests.select(["topic", "time_ns"])] * 2)
    sizes = 40 + np.arange(2 * count) % 90
    columns = {
        "type": ["PUBLISH"] * 2 * count,
        "size": sizes,
        "payload_size": sizes - 20,
        "from_client": np.arange(2 * count) < count,
        "in_bulk": np.zeros(2 * count, bool),
    }
    return pa.table(columns | {name: both[name] for name in both.column_names})


def connections(*rows):
    usual = {"ending": "fin", "first_time": START // 1000, "file": "a.pcap", "frame": 1}
    usual |= {"client_packets": 10, "broker_packets": 5, "client_bytes": 900, "broker_bytes": 80}
    return pa.Table.from_pylist([usual | row for row in rows], CONNECTIONS)


def violations(*rows):
    usual = {"rule": "CLI-1", "time": START // 1000, "connection": "c", "file": "a.pcap"}
    usual |= {"frame": 7, "detail": "The length field is too long."}
    usual |= {"offender_role": "client"}
    rows = [usual | {"offender": row.get("client_id", "10.0.0.2:4000")} | row for row in rows]
    return pa.Table.from_pylist(rows, VIOLATIONS)


def tally_of(**tables):
    tally = Tally()
    for name, table in tables.items():
        getattr(tally, f"add_{name}")(table)
    return tally


def summary_of(
    tally, files=({"path": "a.pcap", "frames": 9},), zone="UTC", busiest_ports=(), **more
):
    return summarize(
        tally,
        pa.Table.from_pylist(list(files), FILES),
        ports=[5035],
        busiest_ports=list(busiest_ports),
        zone=ZoneInfo(zone),
        since=None,
        until=None,
        **more,
    )


def eventful(text="billing"):
    """A summary with something in every section, and `text` wherever users' text can be."""
    requests, _ = three_incidents()
    is_named = requests.responder == "billing"
    requests.responder[is_named] = requests.topic[is_named] = [text[:300]] * is_named.sum()
    requests.outcome[is_named & requests.during(700, 720)] = "timed_out"
    table = requests.table()
    tally = tally_of(
        requests=table,
        packets=packets_of(table),
        connections=connections(
            {"connection": "link of stock", "client_id": "stock", "retransmissions": 200},
            {"connection": "link of billing", "client_id": text, "gaps": 1, "gap_bytes": 1460},
        ),
        violations=violations({"client_id": text, "file": text, "detail": text}, {"rule": "X-1"}),
    )
    inner = {"in_bulk": True, "topic": text}
    tally.add_packets(packets({"type": "BULK", "size": 62}, inner, inner, inner))
    tally.add_other_protocol("MQTT", 1234)
    files = [{"path": "a.pcap", "frames": 90_000}, {"path": text, "frames": 3, "error": text}]
    return summary_of(tally, files, "Europe/Berlin")
