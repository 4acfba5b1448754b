"""How a request ends at one broker."""

from tbus.spec.protocols.tbus.constants import STORE_ROOM_TOPIC

from .exchange import Section
from .recorder import REQUEST_ID, Client, Recorder

REQUESTS, STORED = Section("Requests"), Section("Stored requests")
OFFLINE = Section("A requester that is offline")
_ACTORS = "asker broker adder"


def _asking(recorder: Recorder, timeout: int | None = 5) -> tuple[Client, Client]:
    asker, adder = recorder.client("asker"), recorder.client("adder").subscribe("sum")
    recorder.forget_setup()
    asker.request(timeout)
    return asker, adder


def _asking_nobody(recorder: Recorder, timeout: int | None = 5) -> tuple[Client, Client]:
    asker, adder = recorder.client("asker"), recorder.client("adder")
    recorder.forget_setup()
    asker.request(timeout)
    return asker, adder


def _answered_while_offline(recorder: Recorder, timeout: int | None = 60) -> Client:
    asker, adder = _asking(recorder, timeout)
    asker.drop()
    adder.respond()
    return adder


@REQUESTS.exchange("A request", _ACTORS, "request sent response")
def _(recorder: Recorder) -> None:
    """`adder` has subscribed to `sum`. The broker adds the ResponseDestination (REQ-1), and `adder`
    copies it into the response without reading it (REQ-2).
    """
    _, adder = _asking(recorder)
    adder.respond()


@REQUESTS.exchange("A request that nobody answers", _ACTORS, "request sent expired")
def _(recorder: Recorder) -> None:
    """`adder` gets the request, and does not respond in time. When the Timeout runs out, the broker
    forgets the request and sends nothing: no packet reports a timeout (REQ-10). The requester's own
    timer ends its wait (CLI-4). A late response is dropped (REQ-8).
    """
    asker, adder = _asking(recorder)
    recorder.wait(5)
    asker.time_out()
    adder.respond()


@REQUESTS.exchange("A request with no subscriber", _ACTORS, "request stored expired")
def _(recorder: Recorder) -> None:
    """The request waits in the store (STORE-1) until it times out (STORE-3). To the requester this
    looks the same as an unanswered request. A later subscriber gets nothing.
    """
    asker, adder = _asking_nobody(recorder)
    recorder.wait(5)
    asker.time_out()
    adder.subscribe("sum")


@REQUESTS.exchange("A request with no subscriber and no Timeout", _ACTORS, "request sent expired")
def _(recorder: Recorder) -> None:
    """It is not stored (STORE-2), so a subscriber that comes a moment later does not get it. The
    broker keeps it open for a while, since a neighbour might answer (REQ-10).
    """
    asker, adder = _asking_nobody(recorder, timeout=None)
    adder.subscribe("sum")
    recorder.wait(5)
    asker.time_out()


@REQUESTS.exchange("A responder that disconnects", _ACTORS, "request sent expired")
def _(recorder: Recorder) -> None:
    """The request has reached a subscriber, so it is not stored again (STORE-2), and the requester
    waits out its timer. The extensions can [report this](#a-responder-is-gone), or
    [try another responder](#a-request-is-passed-to-another-member).
    """
    asker, adder = _asking(recorder)
    adder.drop()
    recorder.wait(5)
    asker.time_out()


@REQUESTS.exchange("Two responses", "asker broker adder spare", "request sent response")
def _(recorder: Recorder) -> None:
    """Both have subscribed to `sum`, and both get the request (REQ-10). The first response ends it,
    and the second is dropped (REQ-8).
    """
    spare = recorder.client("spare").subscribe("sum")
    _, adder = _asking(recorder)
    adder.respond()
    spare.respond()


@REQUESTS.exchange("A cancel", _ACTORS, "request sent cancel")
def _(recorder: Recorder) -> None:
    """The cancel reaches those who got the request (REQ-4). A response that crosses it is dropped
    (REQ-8).
    """
    asker, _ = _asking(recorder)
    asker.cancel()


@REQUESTS.exchange("A PacketId that is used again", _ACTORS, "request sent cancel")
def _(recorder: Recorder) -> None:
    """A request with the number of one that is still open cancels the older (REQ-10)."""
    asker, _ = _asking(recorder)
    asker.request(payload=b"3+4")


@REQUESTS.exchange("Too many open requests", _ACTORS)
def _(recorder: Recorder) -> None:
    """This broker has `--max-open-requests 1`. It turns the second request away with REQACK 10, as
    if it had evicted it (STORE-6).
    """
    recorder.broker(max_open_requests=1)
    asker, _ = _asking(recorder)
    asker.request(payload=b"3+4", packet_id=REQUEST_ID + 1)


@REQUESTS.exchange("A request that the broker answers", "asker broker")
def _(recorder: Recorder) -> None:
    """A request to `$SYS/store` goes to no subscriber (STORE-11)."""
    asker = recorder.client("asker")
    recorder.forget_setup()
    asker.request(payload=b"", topic=STORE_ROOM_TOPIC)


@STORED.exchange("A stored request is answered", _ACTORS, "request sent response")
def _(recorder: Recorder) -> None:
    """The first subscriber gets it after its SUBACK (STORE-1, STORE-8)."""
    _, adder = _asking_nobody(recorder)
    adder.subscribe("sum").respond()


@STORED.exchange("A stored request is canceled", _ACTORS, "request stored cancel")
def _(recorder: Recorder) -> None:
    """It is never delivered (REQ-5), and the cancel is not answered."""
    asker, adder = _asking_nobody(recorder)
    asker.cancel()
    adder.subscribe("sum")


@STORED.exchange("A stored request is evicted", "asker broker", "request stored evicted")
def _(recorder: Recorder) -> None:
    """The store's limit is one item (STORE-4). The second request pushes out the first, whose
    requester gets REQACK 10 (STORE-6).
    """
    recorder.broker().context.store.limit = 1
    asker, _ = _asking_nobody(recorder)
    asker.request(payload=b"3+4", packet_id=REQUEST_ID + 1)


@STORED.exchange("The broker stops", "asker broker")
def _(recorder: Recorder) -> None:
    """The store is in memory. Its messages, requests and responses end with the broker, as do all
    open requests.
    """
    asker = recorder.client("asker")
    recorder.forget_setup()
    asker.request(timeout=60)
    recorder.brokers["broker"].stop()


@OFFLINE.exchange("A stored response", _ACTORS, "request answered reconnect")
def _(recorder: Recorder) -> None:
    """The requester loses its connection, and comes back within the Timeout and without CleanStart
    (REQ-6).
    """
    _answered_while_offline(recorder)
    recorder.client("asker", clean_start=False)


@OFFLINE.exchange("A stored response expires", _ACTORS, "request answered expired")
def _(recorder: Recorder) -> None:
    """The requester comes back after the request's Timeout, and gets nothing (STORE-3)."""
    _answered_while_offline(recorder, timeout=5)
    recorder.wait(5)
    recorder.client("asker", clean_start=False)


@OFFLINE.exchange("A stored response is evicted", _ACTORS, "request answered evicted")
def _(recorder: Recorder) -> None:
    """The store's limit is one item, and a priority message takes the place (STORE-5). The
    requester is not told.
    """
    recorder.broker().context.store.limit = 1
    _answered_while_offline(recorder).publish(priority=True, timeout=60)
    recorder.client("asker", clean_start=False)


@OFFLINE.exchange("A response that is not stored", _ACTORS, "request sent response")
def _(recorder: Recorder) -> None:
    """The request had no Timeout, so its response does not wait for the requester (REQ-6)."""
    _answered_while_offline(recorder, timeout=None)
    recorder.client("asker", clean_start=False)


@OFFLINE.exchange("CleanStart deletes a stored response", _ACTORS, "request answered clean_start")
def _(recorder: Recorder) -> None:
    """The requester comes back in time, but asks to start afresh (REQ-7)."""
    _answered_while_offline(recorder)
    recorder.client("asker")


@OFFLINE.exchange("CleanStart cancels a stored request", _ACTORS, "request stored clean_start")
def _(recorder: Recorder) -> None:
    """A request outlives its requester's connection, but not a CleanStart (REQ-7)."""
    asker, adder = _asking_nobody(recorder, timeout=60)
    asker.drop()
    recorder.client("asker")
    adder.subscribe("sum")


@OFFLINE.exchange("CleanStart cancels a delivered request", _ACTORS, "request sent clean_start")
def _(recorder: Recorder) -> None:
    """The subscriber that has the request is told, as after a cancel (REQ-10)."""
    asker, _ = _asking(recorder, timeout=60)
    asker.drop()
    recorder.client("asker")
