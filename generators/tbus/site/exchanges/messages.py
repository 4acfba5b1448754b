"""How a message ends at one broker, and how other clients can observe it."""

from tbus.spec.protocols.tbus.constants import LISTEN_PREFIX, MEMORY_LIMIT_TOPIC, WATCH_PREFIX

from .exchange import Section
from .recorder import Client, Recorder

MESSAGES, OBSERVING = Section("Messages"), Section("Watching and listening")
_ACTORS = "sensor broker display"


def _connected(recorder: Recorder) -> tuple[Client, Client]:
    clients = recorder.client("sensor"), recorder.client("display")
    recorder.forget_setup()
    return clients


@MESSAGES.exchange(
    "A stored message, then a live one", _ACTORS, "message stored subscriber",
    "message queued written",
)  # fmt: skip
def _(recorder: Recorder) -> None:
    """The first message finds no subscriber, and waits because it has a Timeout (STORE-1). It
    follows the SUBACK, and is then gone from the store. The second is delivered at once (MSG-1).
    """
    sensor = recorder.client("sensor")
    sensor.publish(timeout=60)
    recorder.client("display").subscribe("lab/#")
    sensor.publish(b"22")


@MESSAGES.exchange("A message that nobody takes", _ACTORS, "message new no_subscriber_no_timeout")
def _(recorder: Recorder) -> None:
    """Without a Timeout it is dropped (STORE-2). The publisher is not told, and a later subscriber
    gets nothing.
    """
    sensor, display = _connected(recorder)
    sensor.publish()
    display.subscribe("lab/#")


@MESSAGES.exchange("A stored message expires", _ACTORS, "message stored expired")
def _(recorder: Recorder) -> None:
    """No subscriber comes within the Timeout (STORE-3). No packet says so."""
    sensor, display = _connected(recorder)
    sensor.publish(timeout=3)
    recorder.wait(3)
    display.subscribe("lab/#")


@MESSAGES.exchange(
    "A stored message is evicted", _ACTORS, "message stored evicted", "message new memory_limit"
)
def _(recorder: Recorder) -> None:
    """The first message sets the store's limit to one item, and goes no further (STORE-4). Of the
    two that follow, the older is dropped (STORE-10), and its publisher is not told.
    """
    sensor, display = _connected(recorder)
    sensor.publish(recorder.codec.encode_string("1"), MEMORY_LIMIT_TOPIC)
    sensor.publish(timeout=60)
    sensor.publish(b"22", timeout=60)
    display.subscribe("lab/#")


@MESSAGES.exchange("A message with an invalid topic", _ACTORS, "message new invalid_topic")
def _(recorder: Recorder) -> None:
    """It is not delivered (MSG-4), and its publisher is disconnected (MSG-6). The same holds for a
    request.
    """
    sensor, display = _connected(recorder)
    display.subscribe("lab/#")
    sensor.publish(topic="lab/#")


@MESSAGES.exchange("A subscriber that stops reading", _ACTORS, "message queued subscriber_gone")
def _(recorder: Recorder) -> None:
    """This broker has `--max-queued 64k`. When the queue of a subscriber that lags overflows, its
    messages are lost with its connection (MSG-3). So are those for a socket that breaks. They are
    not stored, whatever their Timeout (STORE-2). While the broker holds the publisher back, it
    sends it PINGRESP unasked (CONN-7).
    """
    recorder.broker(max_queued=64 * 1024)
    sensor, display = _connected(recorder)
    display.subscribe("lab/#").stop_reading()
    sensor.publish(bytes(100_000), timeout=60)
    recorder.wait(5)
    sensor.publish(bytes(100_000), timeout=60)


@OBSERVING.exchange("Watching", "sender broker watcher")
def _(recorder: Recorder) -> None:
    """A watcher gets a copy of each message and request, as a plain message (SUB-10). It counts as
    no subscriber, so both are still stored. Only the copy of the request has a PacketId.
    """
    sender, watcher = recorder.client("sender"), recorder.client("watcher")
    recorder.forget_setup()
    watcher.subscribe(WATCH_PREFIX + "#")
    sender.publish(timeout=60)
    sender.request()


@OBSERVING.exchange("Listening", "sender broker listener")
def _(recorder: Recorder) -> None:
    """A listener takes the message, so that is not stored. It sees the request without a
    ResponseDestination and cannot answer, so that is stored for a responder (SUB-11).
    """
    sender, listener = recorder.client("sender"), recorder.client("listener")
    recorder.forget_setup()
    listener.subscribe(LISTEN_PREFIX + "#").subscribe("#", packet_id=2)
    sender.publish(timeout=60)
    sender.request()
