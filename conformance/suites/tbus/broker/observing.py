"""SUB-10 to SUB-12: filters that a broker may give a meaning. Nothing here can fail."""

from tbus.codec import wire

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import REQUEST, Verbatim
from ..registry import case


async def _offer(client: Client, topic_filter: str) -> wire.Suback:
    await client.send(client.subscription(Verbatim(topic_filter), 0x7000))
    return await client.expect(wire.Suback)


async def _as_delivered(sent: wire.Publish, client: Client, sender: Client) -> wire.Publish | None:
    await client.catch_up(sender)
    return next(iter(client.unread(wire.Publish, payload=sent.payload)), None)


@case("SUB-10", clients=2)
async def watching(bus: Bus) -> str:
    """Whether `$watch/` gives a copy of a request, as a plain message."""
    publisher, watcher = await bus.clients("publisher", "watcher")
    watched = wire.WATCH_PREFIX + watcher.topic("t")
    if (await _offer(watcher, watched)).reason_string != wire.WATCHING_REASON:
        return "does not offer watching"
    sent = await publisher.publish("t", kind=REQUEST)
    copy = await _as_delivered(sent, watcher, publisher)
    if copy and (copy.topic, copy.request, copy.packet_id) == (watched, False, sent.packet_id):
        return "offers watching"
    return "says that it is watching, but sends no such copy as SUB-10 describes"


@case("SUB-11", clients=2)
async def listening(bus: Bus) -> str:
    """Whether a request comes to a listener without ResponseDestination."""
    publisher, listener = await bus.clients("publisher", "listener")
    await _offer(listener, wire.LISTEN_PREFIX + listener.topic("t"))
    await listener.subscribe("t")
    got = await listener.receive(await publisher.publish("t", kind=REQUEST))
    if got.response_destination is None:
        return "offers listening"
    return "does not offer listening"


@case("SUB-12", clients=2)
async def labels(bus: Bus) -> str:
    """Whether a client that accepts labels gets one where it holds only a plain filter."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await _offer(subscriber, wire.LABELS_FILTER)
    await subscriber.subscribe("t")
    sent = await publisher.publish("t")
    got = await _as_delivered(sent, subscriber, publisher) or await subscriber.receive(sent)
    has_label = (got.topic or "").startswith(wire.LABEL_PREFIX)
    return f"{'labels' if has_label else 'does not label'} a message for a plain filter"
