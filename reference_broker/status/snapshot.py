"""The state of a broker as plain data. The keys are a promise, under `format_version`.

This runs on the broker's event loop, so every list is capped and every text is cut.
"""

from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from itertools import islice
from typing import Any

from .. import wire
from ..core.connection import Connection
from ..core.context import Context
from ..core.meter import Meter, Traffic
from ..core.topics import FilterIndex

Json = dict[str, Any]

FORMAT_VERSION = 1
LONGEST_TEXT = 120  # a longer text is cut to this, and then ends with an added ellipsis
_MOST_ROWS = 200
_MOST_NAMES_IN_A_ROW = 10
_MATCHING_BUDGET = 400_000  # subscribers found, over all listed topics
_KINDS_BY_RANK = (
    "messages",
    "requests_and_responses",
    "priority_messages",
    "priority_requests_and_responses",
)


def snapshot(context: Context, now: float) -> Json:
    meter = context.meter
    assert meter is not None, "an observed broker has a meter"
    clients = nlargest(
        _MOST_ROWS, context.clients.values(), key=lambda each: each.read + each.written
    )
    neighbors = islice(context.neighbors.values(), _MOST_ROWS)
    down = [
        {"id": _cut(wanted.broker_id), "address": _cut(address)}
        for address, wanted in context.wanted_neighbors.items()
        if wanted.broker_id not in context.neighbors and wanted.broker_id != context.broker_id
    ]
    return {
        "format_version": FORMAT_VERSION,
        "broker_id": context.broker_id,
        "uptime_seconds": round(now - context.started, 3),
        "totals": _totals(context, meter),
        "open_requests": context.counts.open_requests,
        "pending_connections": len(context.pending),
        "queued_bytes": sum(each.backlog() for each in _connections(context)),
        "client_count": len(context.clients),
        "paused_client_count": sum(each.paused for each in context.clients.values()),
        "clients": [_client(each, now) for each in clients],
        "topic_count": len(meter.topics),
        "topics": list(_topics(context, meter)),
        "forgotten_topics": _traffic(meter.other_topics),
        "filter_count": sum(len(index) for _, index in _indexes(context)),
        "filters": _filters(context),
        "store": _store(context),
        "neighbor_count": len(context.neighbors),
        "neighbors": [_link(each, now) for each in neighbors],
        "down_neighbor_count": len(down),
        "down_neighbors": down[:_MOST_ROWS],
    }


def _connections(context: Context) -> list[Connection]:
    return [*context.clients.values(), *context.neighbors.values(), *context.pending]


def _totals(context: Context, meter: Meter) -> Json:
    counts, connections = context.counts, _connections(context)
    return {
        "messages_in": meter.total.messages,
        "messages_out": meter.total.deliveries,
        "bytes_in": counts.closed_bytes_in + sum(each.read for each in connections),
        "bytes_out": counts.closed_bytes_out + sum(each.written for each in connections),
        "connections": counts.connections,
        "refusals": counts.refusals,
    }


def _link(connection: Connection, now: float) -> Json:
    return {
        "id": _cut(connection.id or ""),
        "peer": connection.peer,
        "connected_seconds": round(now - connection.since, 3),
        "messages_in": connection.messages_in,
        "messages_out": connection.messages_out,
        "bytes_in": connection.read,
        "bytes_out": connection.written,
        "queued_bytes": connection.backlog(),
        "paused": connection.paused,
    }


def _client(client: Connection, now: float) -> Json:
    filters = _some(client.filters)
    return _link(client, now) | {"filter_count": len(client.filters), "filters": filters}


def _topics(context: Context, meter: Meter) -> Iterator[Json]:
    """Once the budget is spent, the quieter topics have null in place of their subscribers."""
    budget = _MATCHING_BUDGET
    busiest = nlargest(_MOST_ROWS, meter.topics.items(), key=lambda each: each[1].messages)
    for topic, traffic in busiest:
        audience: Json = {"subscriber_count": None, "subscribers": None}
        if budget > 0:
            subscribers = {each for _, index in _indexes(context) for each in index.match(topic)}
            budget -= len(subscribers) + len(topic)
            audience = _audience(subscribers)
        yield {"topic": _cut(topic), **_traffic(traffic), **audience}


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
    most_held = nlargest(_MOST_ROWS, held, key=lambda each: len(each[1]))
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
    return {"messages": traffic.messages, "bytes": traffic.bytes, "deliveries": traffic.deliveries}


def _audience(subscribers: Collection[Connection]) -> Json:
    ids = _some(each.id or "" for each in subscribers)
    return {"subscriber_count": len(subscribers), "subscribers": ids}


def _some(names: Iterable[str]) -> list[str]:
    return sorted(map(_cut, islice(names, _MOST_NAMES_IN_A_ROW)))


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
