"""The state of a broker as plain data. The keys are a promise, under `format_version`.

This runs on the broker's event loop, so every list is capped and every text is cut.
"""

from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from itertools import islice
from typing import Any

from tbus.codec import wire
from tbus.common.text import told_apart

from ..core.connection import Connection
from ..core.context import Context, LostNeighbor
from ..core.meter import TRAFFIC_COUNTERS, Meter, Traffic, read_link, read_traffic
from ..core.rates import WINDOW_SECONDS
from ..core.topics import FilterIndex
from .ranking import MAX_ROWS, ranked

Json = dict[str, Any]

FORMAT_VERSION = 1
LONGEST_TEXT = 120  # of a longer text, so many characters are kept, and its length is added
_LINK_COUNTERS = ("messages_in", "messages_out", "bytes_in", "bytes_out")
_MAX_NAMES_IN_A_ROW = 10
_MATCHING_BUDGET = 400_000  # subscribers found, over all listed topics
_KINDS_BY_RANK = (
    "messages",
    "requests_and_responses",
    "priority_messages",
    "priority_requests_and_responses",
)


def snapshot(context: Context, now: float, by_rate: bool = True) -> Json:
    """Unless `by_rate`, the listed topics are those with the most messages since the start."""
    meter = context.meter
    assert meter is not None, "an observed broker has a meter"
    down, departed = _absent_neighbors(context, now)
    status = {
        "format_version": FORMAT_VERSION,
        "broker_id": context.broker_id,
        "uptime_seconds": round(now - context.started, 3),
        "totals": _totals(context, meter),
        "rate_window_seconds": WINDOW_SECONDS,
        "rates": _rates(
            TRAFFIC_COUNTERS, meter.traffic_rates.of(meter.total, context.started, now)
        ),
        "open_requests": context.counts.open_requests,
        "pending_connections": len(context.pending),
        "queued_bytes": sum(each.backlog() for each in _connections(context)),
        "client_count": len(context.clients),
        "paused_client_count": sum(each.paused for each in context.clients.values()),
        "clients": [
            _client(each, meter, now) for each in _busiest(context.clients.values(), meter, now)
        ],
        "topic_count": len(meter.topics),
        "topics": list(_topics(context, meter, now, by_rate)),
        "forgotten_topics": _traffic(meter.other_topics),
        "filter_count": sum(len(index) for _, index in _indexes(context)),
        "filters": _filters(context),
        "store": _store(context),
        "neighbor_count": len(context.neighbors),
        "neighbors": [
            _link(each, meter, now) for each in _busiest(context.neighbors.values(), meter, now)
        ],
        "down_neighbor_count": len(down),
        "down_neighbors": down[:MAX_ROWS],
        "departed_neighbor_count": len(departed),
        "departed_neighbors": departed[:MAX_ROWS],
    }
    shown = told_apart(_texts(status))
    return status | {"escaped": {text: each for text, each in shown.items() if each != text}}


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            if not isinstance(each, int | float):
                yield from _texts(each)


def _connections(context: Context) -> list[Connection]:
    return [*context.links(), *context.pending]


def _totals(context: Context, meter: Meter) -> Json:
    counts, connections = context.counts, _connections(context)
    return {
        "messages_in": meter.total.messages,
        "messages_out": meter.total.deliveries + meter.total.forwards,
        "deliveries": meter.total.deliveries,
        "forwards": meter.total.forwards,
        "bytes_in": counts.closed_bytes_in + sum(each.read for each in connections),
        "bytes_out": counts.closed_bytes_out + sum(each.written for each in connections),
        "connections": counts.connections,
        "refusals": counts.refusals,
    }


def _rates(counters: Iterable[str], rates: Iterable[float]) -> Json:
    pairs = zip(counters, rates, strict=True)
    return {f"{counter}_per_second": round(rate, 2) for counter, rate in pairs}


def _busiest(links: Iterable[Connection], meter: Meter, now: float) -> list[Connection]:
    def figures(link: Connection) -> tuple[float, ...]:
        rates = meter.link_rates.of(link, link.since, now)
        messages, so_far = rates[0] + rates[1], link.read + link.written
        return messages, so_far, *rates, *read_link(link), link.backlog(), -link.since

    return ranked({link: figures(link) for link in links})


def _link(connection: Connection, meter: Meter, now: float) -> Json:
    return {
        "id": _cut(connection.id or ""),
        "peer": connection.peer,
        "connected_seconds": round(now - connection.since, 3),
        **dict(zip(_LINK_COUNTERS, read_link(connection), strict=True)),
        **_rates(_LINK_COUNTERS, meter.link_rates.of(connection, connection.since, now)),
        "queued_bytes": connection.backlog(),
        "paused": connection.paused,
    }


def _client(client: Connection, meter: Meter, now: float) -> Json:
    filters = _some(client.filters)
    return _link(client, meter, now) | {"filter_count": len(client.filters), "filters": filters}


def _absent_neighbors(context: Context, now: float) -> tuple[list[Json], list[Json]]:
    """Those that are down, and those that had joined this broker and then left on purpose."""

    def row(broker_id: str, address: str, lost: LostNeighbor | None) -> Json:
        return {
            "id": _cut(broker_id),
            "address": _cut(address),
            "down_seconds": lost and round(now - lost.time, 3),
            "why": lost and _cut(lost.why),
        }

    losses = context.lost_neighbors
    down = {
        wanted.broker_id: row(wanted.broker_id, address, losses.get(wanted.broker_id))
        for address, wanted in context.wanted_neighbors.items()
        if wanted.broker_id not in context.neighbors and wanted.broker_id != context.broker_id
    }
    departed: Json = {}
    for broker_id, lost in reversed(losses.items()):
        if not lost.was_dialed and broker_id not in down:
            (departed if lost.has_left else down)[broker_id] = row(broker_id, lost.peer, lost)
    return list(down.values()), list(departed.values())


def _topics(context: Context, meter: Meter, now: float, by_rate: bool) -> Iterator[Json]:
    """Once the budget is spent, the quieter topics have null in place of their subscribers."""

    def rates(traffic: Traffic) -> tuple[float, ...]:
        return meter.traffic_rates.of(traffic, traffic.since, now)

    budget, topics = _MATCHING_BUDGET, meter.topics
    if by_rate:
        busiest = ranked({name: rates(each) + read_traffic(each) for name, each in topics.items()})
    else:
        busiest = nlargest(MAX_ROWS, topics, key=lambda name: topics[name].messages)
    for topic in busiest:
        audience: Json = {"subscriber_count": None, "subscribers": None}
        if budget > 0:
            subscribers = {each for _, index in _indexes(context) for each in index.match(topic)}
            budget -= len(subscribers) + len(topic)
            audience = _audience(subscribers)
        current = _rates(TRAFFIC_COUNTERS, rates(topics[topic]))
        yield {"topic": _cut(topic), **_traffic(topics[topic]), **current, **audience}


def _indexes(context: Context) -> list[tuple[str, FilterIndex[Connection]]]:
    """Each with the prefix under which its filters are shown."""
    return [
        ("", context.subscribers),
        (wire.LISTEN_PREFIX, context.observers.listeners),
        (wire.WATCH_PREFIX, context.observers.watchers),
    ]


def _filters(context: Context) -> list[Json]:
    held = (
        (prefix + text, holders)
        for prefix, index in _indexes(context)
        for text, holders in index.items()
    )
    most_held = nlargest(MAX_ROWS, held, key=lambda each: len(each[1]))
    return [{"filter": _cut(text), **_audience(holders)} for text, holders in most_held]


def _store(context: Context) -> Json:
    store = context.store
    return {
        "items": len(store),
        "item_limit": store.limit,
        "bytes": store.size,
        "byte_limit": store.byte_limit,
        "evictions": store.evictions,
        "items_by_kind": dict(zip(_KINDS_BY_RANK, store.count_by_rank(), strict=True)),
    }


def _traffic(traffic: Traffic) -> Json:
    return dict(zip(TRAFFIC_COUNTERS, read_traffic(traffic), strict=True))


def _audience(subscribers: Collection[Connection]) -> Json:
    ids = _some(each.id or "" for each in subscribers)
    return {"subscriber_count": len(subscribers), "subscribers": ids}


def _some(names: Iterable[str]) -> list[str]:
    return sorted(map(_cut, islice(names, _MAX_NAMES_IN_A_ROW)))


def _cut(text: str) -> str:
    """The hash tells apart texts that differ only in the middle. A string keeps its own."""
    if len(text) <= LONGEST_TEXT:
        return text
    start, end = text[: LONGEST_TEXT * 2 // 3], text[-LONGEST_TEXT // 3 :]
    return f"{start}…{end} ({len(text)} characters, {hash(text) & 0xFFFF_FFFF:08x})"
