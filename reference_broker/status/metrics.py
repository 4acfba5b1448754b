"""A snapshot as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .snapshot import LONGEST_TEXT, Json

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_MAX_LABELLED_TOPICS = 500  # in the broker's whole life, since Prometheus keeps each series

# Name, place in the snapshot, and help. A name that ends with `_total` is a counter.
_UNLABELLED = (
    ("uptime_seconds", "uptime_seconds", "Time since the broker started."),
    ("received_messages_total", "totals.messages_in", "Messages, requests and responses read."),
    ("sent_messages_total", "totals.messages_out", "Messages, requests and responses passed on."),
    ("deliveries_total", "totals.deliveries", "Of those passed on, the ones to clients."),
    ("forwards_total", "totals.forwards", "Of those passed on, the ones to neighbors."),
    ("received_bytes_total", "totals.bytes_in", "Bytes read from clients and neighbors."),
    ("sent_bytes_total", "totals.bytes_out", "Bytes written to clients and neighbors."),
    ("connections_total", "totals.connections", "Connections opened."),
    ("refusals_total", "totals.refusals", "Refusals for a broken rule or a passed limit."),
    ("clients", "client_count", "Connected clients."),
    ("paused_clients", "paused_client_count", "Clients that wait for a slow subscriber."),
    ("pending_connections", "pending_connections", "Connections that have not sent CONNECT."),
    ("queued_bytes", "queued_bytes", "Bytes that wait for their readers."),
    ("open_requests", "open_requests", "Requests that await a response."),
    ("filters", "filter_count", "Distinct topic filters that clients hold."),
    ("topics", "topic_count", "Topics whose traffic is being counted."),
    ("neighbors", "neighbor_count", "Connected neighbors."),
    ("down_neighbors", "down_neighbor_count", "Neighbors that are unreachable or were lost."),
    ("store_item_limit", "store.item_limit", "The most items that the store keeps."),
    ("store_bytes", "store.bytes", "Bytes in the store."),
    ("store_limit_bytes", "store.byte_limit", "The most bytes that the store keeps."),
    ("store_evictions_total", "store.evictions", "Items dropped from a full store."),
)
_OF_A_TOPIC = {
    "messages": "Messages and requests published to a topic.",
    "bytes": "Bytes of the packets published to a topic.",
    "deliveries": "Copies of a topic's messages and requests delivered to clients.",
    "forwards": "Copies of a topic's messages and requests forwarded to neighbors.",
}


@dataclass(slots=True)
class _Counter:
    """Only rises, though the meter starts again from zero with a topic that it has forgotten."""

    total: int = 0
    last_reading: int = 0

    def follow(self, reading: int) -> int:
        self.total += reading - self.last_reading if reading >= self.last_reading else reading
        self.last_reading = reading
        return self.total


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self) -> None:
        self._topics: dict[str, dict[str, _Counter]] = {}

    def render(self, status: Json) -> bytes:
        return generate_latest(_Scrape(list(self._families(status))))

    def _families(self, status: Json) -> Iterator[Metric]:
        yield _labelled("broker_info", "The broker's id.", "id", {status["broker_id"]: 1})
        for name, place, meaning in _UNLABELLED:
            section, _, key = place.rpartition(".")
            value = (status[section] if section else status)[key]
            yield _family_type(name)(f"tbus_{name}", meaning, value)
        by_kind = status["store"]["items_by_kind"]
        yield _labelled("store_items", "Items in the store.", "kind", by_kind)
        rows = {row["topic"]: row for row in status["topics"] if self._has_series(row["topic"])}
        for key, meaning in _OF_A_TOPIC.items():
            totals = {topic: self._topics[topic][key].follow(rows[topic][key]) for topic in rows}
            yield _labelled(f"topic_{key}_total", meaning, "topic", totals)

    def _has_series(self, topic: str) -> bool:
        """Gives a new topic its series, if there is room."""
        was_cut = len(topic) > LONGEST_TEXT  # and so may stand for several topics
        if topic not in self._topics and not was_cut and len(self._topics) < _MAX_LABELLED_TOPICS:
            self._topics[topic] = {key: _Counter() for key in _OF_A_TOPIC}
        return topic in self._topics


def _family_type(name: str) -> type[CounterMetricFamily | GaugeMetricFamily]:
    return CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = _family_type(name)(f"tbus_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([text], value)
    return family
