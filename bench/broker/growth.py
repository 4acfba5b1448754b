"""How the broker's costs grow with subscriptions, stored items and idle clients."""

import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from bench.broker import servers
from bench.broker.load import Load, Stream
from bench.broker.protocols import MQTT, TBUS, Speaker, encode, expect, payload, reset
from bench.broker.results import Row, Target
from bench.broker.run import Run
from bench.broker.traffic import PAYLOADS, WINDOW
from tbus.codec import wire

_FLAT = Target("<=", 1.5)
_HOLDERS = 10
_DISTINCT_TOPICS = 300_000  # more routes than the broker remembers
_IDLE_CLIENTS = 10_000
_BATCH = 1000


def subscriptions(run: Run) -> None:
    one_topic, many_topics = {}, {}
    with ExitStack() as stack:
        for size in (10, 100_000) if run.quick else (10, 1000, 100_000):
            port = stack.enter_context(servers.tbus()).port
            publisher = stack.enter_context(TBUS.connect(port, "publisher"))
            holders = [stack.enter_context(TBUS.connect(port, f"h{n}")) for n in range(_HOLDERS)]
            for index, holder in enumerate(holders):
                filters = [f"{_branch(number)}/#" for number in range(index, size, _HOLDERS)]
                for start in range(0, len(filters), _BATCH):
                    TBUS.subscribe(holder, *filters[start : start + _BATCH])
            one_topic[size] = _to_one_topic(run, publisher, holders[0])
            many_topics[size] = _to_every_subscription(run, publisher, holders, size)
        _report_growth(run, "subscriptions", "message, one topic", one_topic)
        _report_growth(run, "subscriptions", "message, ever-new topics", many_topics)


def stored_items(run: Run) -> None:
    timings, stores = {}, []
    with ExitStack() as stack:
        for size in (500, 100_000) if run.quick else (500, 10_000, 100_000):
            port = stack.enter_context(servers.tbus()).port
            with TBUS.connect(port, "publisher") as publisher:
                items = _fill_store(publisher, size)
            subscriber = stack.enter_context(TBUS.connect(port, "subscriber"))
            timings[size] = _subscribing(run, subscriber, size)
            stores.append((subscriber, items))
        _report_growth(run, "stored", "SUBSCRIBE, UNSUBSCRIBE", timings)
        for subscriber, items in stores:  # proves that they were stored throughout
            TBUS.subscribe(subscriber, "plant/#")
            expect(subscriber, items)


def idle_clients(run: Run) -> None:
    with servers.tbus() as broker:
        ours = _megabytes_with_idle_clients(TBUS, broker)
    with servers.mosquitto(nodelay=True) as broker:
        peer = _megabytes_with_idle_clients(MQTT, broker)
    measure = f"resident, {_IDLE_CLIENTS:,} idle clients"
    run.report(Row(measure, "MB", ours, "Mosquitto", peer, Target("<", 200, of_ratio=False)))


def _branch(number: int) -> str:
    return f"plant/{number // 100:04}/{number % 100:02}"


def _to_one_topic(run: Run, publisher: socket.socket, holder: socket.socket) -> Callable[[], float]:
    frames = [TBUS.published(f"{_branch(0)}/{0:06}", data) for data in PAYLOADS]
    streams = [Stream("send", publisher, frames), Stream("expect", holder, frames)]
    return Load(run, WINDOW, streams).microseconds_per_record


def _to_every_subscription(
    run: Run, publisher: socket.socket, holders: list[socket.socket], size: int
) -> Callable[[], float]:
    """A record is one message for each holder."""
    frames = [
        TBUS.published(f"{_branch(number % size)}/{number:06}", payload(number))
        for number in range(_DISTINCT_TOPICS)
    ]
    records = [b"".join(frames[at : at + _HOLDERS]) for at in range(0, len(frames), _HOLDERS)]
    streams = [Stream("expect", link, frames[n::_HOLDERS]) for n, link in enumerate(holders)]
    load = Load(run, WINDOW // _HOLDERS, [Stream("send", publisher, records), *streams])
    return lambda: load.microseconds_per_record() / _HOLDERS


def _fill_store(publisher: socket.socket, size: int) -> bytes:
    limit = TBUS.published(wire.MEMORY_LIMIT_TOPIC, wire.CODEC.encode_string(str(size)))
    items = b"".join(
        encode(wire.Publish(topic=f"{_branch(number)}/kept", timeout=600, payload=payload(number)))
        for number in range(size)
    )
    publisher.sendall(limit + items)
    TBUS.ping(publisher)
    return items


def _subscribing(run: Run, link: socket.socket, size: int) -> Callable[[], float]:
    """The filters lie among the stored topics, but match none, so the store stays full."""
    sent = [
        encode(wire.Subscribe(packet_id=1, topic_filter=topic_filter))
        + encode(wire.Unsubscribe(packet_id=2, topic_filter=topic_filter))
        for topic_filter in (f"{_branch(number)}/other/#" for number in range(size))
    ]
    answer = encode(wire.Suback(packet_id=1, reason=0))
    answer += encode(wire.Unsuback(packet_id=2, reason=0))
    streams = [Stream("send", link, sent), Stream("expect", link, [answer] * len(sent))]
    return Load(run, 256, streams).microseconds_per_record


def _report_growth(
    run: Run, what: str, measure: str, timings: Mapping[int, Callable[[], float]]
) -> None:
    medians = run.medians(measure, {str(size): timing for size, timing in timings.items()})
    curve = [(size, medians[str(size)]) for size in timings]
    run.results.curves.setdefault(what, {})[measure] = curve
    (fewest, base), (most, grown) = curve[0], curve[-1]
    run.report(Row(f"{measure}, {most:,} {what}", "us", grown, f"ours at {fewest}", base, _FLAT))


def _megabytes_with_idle_clients(speaker: Speaker, server: servers.Server) -> float:
    with ExitStack() as stack:
        links = []
        for number in range(_IDLE_CLIENTS):
            links.append(speaker.connect(server.port, f"idle{number}"))
            stack.callback(reset, links[-1])
        for link in links:
            speaker.ping(link)
        return server.resident_bytes() / 1e6
