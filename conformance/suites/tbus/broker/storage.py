"""STORE-1 to STORE-3, and STORE-8: what is stored, for how long, and how it comes back."""

import time

from tbus.codec import wire
from tbus.conformance.engine.case import cross
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.bus import Bus
from ..harness.describe import describe
from ..harness.traffic import (
    KINDS,
    MESSAGE,
    PLAIN_KINDS,
    PRIORITY_MESSAGE,
    PRIORITY_REQUEST,
    REQUEST,
    Kind,
)
from ..registry import Feature, case
from .steps import DEPARTURES, NON_ASCII, answer, expect_absent, wait_for_expiry

_LONG_LIVED = "would leave items behind for long if it failed"
_PAST_SMALL_DEFAULTS = 5.5  # seconds: longer than a request without Timeout usually lives


@case("STORE-1", each={"message": MESSAGE}, clients=2, stored=2, proves=Feature.STORAGE)
@case("STORE-1", each={"request": REQUEST}, clients=2, stored=2, proves=Feature.STORED_REQUESTS)
async def goes_to_a_later_subscriber(bus: Bus, kind: Kind) -> None:
    """An item with a Timeout that nobody took goes to the first client that subscribes."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = await bus.store(publisher, "t", kind=kind)
    await subscriber.subscribe("t")
    try:
        await subscriber.receive(item)
    except Breach as breach:
        if breach.symptom is Symptom.SILENCE and bus.careful:
            # A store that works, but takes seconds for something shorter, breaks STORE-3.
            control = await bus.store(
                publisher, "control", kind=kind, timeout=1000 * bus.item_timeout
            )
            await subscriber.subscribe("control")
            if await bus.poll(lambda: subscriber.has(control) or None, bus.slack):
                breach.setup_rule, breach.symptom = "STORE-3", Symptom.WRONG
        raise


@case("STORE-1", each=cross({"exact": "a/b", "wildcard": "a/#"}, KINDS), stored=1)
async def goes_out_once(bus: Bus, row: tuple[str, Kind]) -> None:
    """The first subscriber gets it once; neither a second one nor a second filter gets it again."""
    topic_filter, kind = row
    publisher, first, second = await bus.clients("publisher", "first", "second")
    item = await bus.store(publisher, "a/b", kind=kind)
    await first.subscribe(topic_filter)
    await first.receive(item)
    await second.subscribe(topic_filter)
    await second.expect_nothing(after=publisher, because="the first subscriber took it")
    await first.subscribe("#")
    await first.expect_no_copy(after=publisher)


@case("STORE-1", each=PLAIN_KINDS, clients=2, stored=5)
async def every_matching_item_goes_out(bus: Bus, kind: Kind) -> None:
    """All of several items come, also those with one topic and those that are equal and empty."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    contents = [
        ("a/1", None),
        ("a/1", None),
        ("a/2", b""),
        ("a/2", b""),
        (f"a/{NON_ASCII}", None),
    ]
    items = [publisher.message(*each, kind=kind, timeout=bus.item_timeout) for each in contents]
    await bus.store_all(publisher, items)
    await subscriber.subscribe("a/#")
    await subscriber.receive_all(items)


@case("STORE-1", each=PLAIN_KINDS, stored=3)
async def other_items_stay(bus: Bus, kind: Kind) -> None:
    """A subscription takes only what it matches, and the rest waits for its own."""
    publisher, first, second = await bus.clients("publisher", "first", "second")
    items = [
        publisher.message(topic, kind=kind, timeout=bus.item_timeout) for topic in ("x", "y", "x")
    ]
    await bus.store_all(publisher, items)
    await first.subscribe("y")
    await first.receive(items[1])
    await first.expect_nothing(after=publisher, because="its filter matches no other item")
    await second.subscribe("x")
    await second.receive_all([items[0], items[2]])


@case("STORE-1", each=cross(DEPARTURES, PLAIN_KINDS), clients=2, stored=1)
async def outlives_its_publisher(bus: Bus, row: tuple[str, Kind]) -> None:
    """A stored item stays when its publisher leaves."""
    how, kind = row
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = await bus.store(publisher, "t", kind=kind)
    await publisher.go_offline(how)
    await subscriber.subscribe("t")
    await subscriber.receive(item)


@case("STORE-1", clients=2, stored=1)
async def topic_is_stored_again_after_a_subscriber(bus: Bus) -> None:
    """Storing works again on a topic whose subscriber has come and gone."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    for _ in range(2):
        item = await bus.store(publisher, "t")
        await subscriber.subscribe("t")
        await subscriber.receive(item)
        await subscriber.unsubscribe("t")


@case("STORE-1", each=PLAIN_KINDS, clients=2, stored=1)
async def withheld_from_its_publisher(bus: Bus, kind: Kind) -> None:
    """An item that its subscribed publisher did not get has reached no subscriber (MSG-8)."""
    publisher, later = await bus.subscriber("t", name="publisher"), await bus.client("later")
    item = await bus.store(publisher, "t", kind=kind)
    await later.subscribe("t")
    expected = f"either client gets {describe(item)}"
    await bus.until(later.link, lambda: publisher.has(item) or later.has(item) or None, expected)


@case(
    "STORE-1", each={"request": REQUEST, "priority-request": PRIORITY_REQUEST}, clients=2, stored=1
)
async def stored_request_is_answered(bus: Bus, kind: Kind) -> None:
    """A request from the store carries what its response needs."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=kind, packet_id=0x1234)
    await responder.subscribe("t")
    await answer(responder, await responder.receive(sent), requester)


@case("STORE-2", each=KINDS, clients=2, stored=1)
async def without_a_timeout(bus: Bus, kind: Kind, timeout: int | None = None) -> None:
    """An item without a Timeout that nobody took is gone."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await publisher.publish("t", kind=kind, timeout=timeout)
    await bus.settle(publisher)
    await subscriber.subscribe("t")
    await subscriber.expect_nothing(after=publisher, because="it was not to be stored")


@case("STORE-2", each=KINDS, clients=2, stored=1, inferred=True)
async def with_timeout_zero(bus: Bus, kind: Kind) -> None:
    """An item with Timeout 0 that nobody took is gone."""
    await without_a_timeout(bus, kind, timeout=0)


@case("STORE-2", clients=2, stored=2)
async def timeout_is_not_inherited(bus: Bus) -> None:
    """A message without a Timeout is not stored for following one that has it."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    timed, untimed = publisher.message("t", timeout=bus.item_timeout), publisher.message("t")
    await bus.store_all(publisher, [timed, untimed])
    await subscriber.subscribe("t")
    await expect_absent(subscriber, [untimed], after=publisher, because="it has no Timeout")


@case("STORE-2", each=cross({"exact": "a/b", "wildcard": "a/#"}, KINDS), stored=1)
async def after_a_delivery(bus: Bus, row: tuple[str, Kind]) -> None:
    """An item that reached a subscriber is not stored for the next."""
    topic_filter, kind = row
    publisher, subscriber = await bus.pair(topic_filter)
    with given("REQ-1" if kind.request else "MSG-1"):
        await subscriber.receive(
            await publisher.publish("a/b", kind=kind, timeout=bus.item_timeout)
        )
    later = await bus.subscriber("a/b", name="later")
    await later.expect_nothing(after=publisher, because="it was delivered before")


@case("STORE-2", stored=1)
async def after_the_responder_has_left(bus: Bus) -> None:
    """A delivered request does not return to the store when its subscriber leaves."""
    requester, responder = await bus.pair("t")
    with given("REQ-1"):
        await responder.receive(await requester.request("t"))
    await responder.go_offline()
    later = await bus.subscriber("t", name="later")
    await later.expect_nothing(after=requester, because="it was delivered before")


@case("STORE-2", each=PLAIN_KINDS, clients=2, stored=1)
async def after_reaching_its_own_publisher(bus: Bus, kind: Kind) -> None:
    """An item that its subscribed publisher got has reached a subscriber."""
    publisher, later = await bus.subscriber("t", name="publisher"), await bus.client("later")
    item = await bus.store(publisher, "t", kind=kind)
    await publisher.catch_up(later)
    got_it = publisher.has(item)
    await later.subscribe("t")
    if got_it:
        await later.expect_nothing(after=publisher, because="its publisher got it")


@case("STORE-3", each=KINDS, clients=2, stored=1, seconds=2.2, inferred=True)
async def expires(bus: Bus, kind: Kind) -> None:
    """An item with Timeout 1 is not delivered two seconds later."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.store(publisher, "t", kind=kind, timeout=1)
    await wait_for_expiry(bus, 1)
    await subscriber.subscribe("t")
    await subscriber.expect_nothing(after=publisher, because="it has expired")


@case("STORE-3", clients=2, stored=3, seconds=2.2, inferred=True)
async def expires_between_two_that_stay(bus: Bus) -> None:
    """Of three messages on one topic with a long, a short and a long Timeout, two are left."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    first, brief, last = (
        publisher.message("t", timeout=each) for each in (bus.item_timeout, 1, bus.item_timeout)
    )
    await bus.store_all(publisher, [first, brief, last])
    await wait_for_expiry(bus, 1)
    await subscriber.subscribe("t")
    await subscriber.receive_all([first, last])
    await subscriber.expect_nothing(after=publisher, because="the second has expired")


@case("STORE-3", each=PLAIN_KINDS, clients=2, stored=1, seconds=1.8)
async def is_kept_to_the_end(bus: Bus, kind: Kind) -> None:
    """An item with Timeout 2 is still there just before that."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    timeout = 2 + int(8 * bus.target.round_trip)
    end = time.monotonic() + timeout
    item = await bus.store(publisher, "t", kind=kind, timeout=timeout)
    await bus.sleep_until(end - bus.slack - 0.05)
    await subscriber.subscribe("t")
    bus.check_in_time(end)
    await subscriber.receive(item)


@case("STORE-3", clients=2, stored=2, seconds=_PAST_SMALL_DEFAULTS)
async def is_kept_past_five_seconds(bus: Bus) -> None:
    """A message and a request with a longer Timeout are still there after five seconds."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    end = time.monotonic() + bus.item_timeout
    items = [
        publisher.message("t", kind=kind, timeout=bus.item_timeout) for kind in (MESSAGE, REQUEST)
    ]
    await bus.store_all(publisher, items)
    await bus.sleep_until(time.monotonic() + _PAST_SMALL_DEFAULTS)
    await subscriber.subscribe("t")
    bus.check_in_time(end)
    await subscriber.receive_all(items)


_HUGE_TIMEOUTS = (256, 257, 65536, 65537, 1 << 24, 2147484, 4294968, 1 << 31, (1 << 32) - 1)


@case("STORE-3", each=PLAIN_KINDS, clients=2, stored=9, seconds=2.2, disruptive=_LONG_LIVED)
async def long_timeouts_do_not_wrap(bus: Bus, kind: Kind) -> None:
    """Timeouts that turn small if cut, swapped, signed or made milliseconds stay long."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    items = [publisher.message("t", kind=kind, timeout=each) for each in _HUGE_TIMEOUTS]
    await bus.store_all(publisher, items)
    await wait_for_expiry(bus, 1)
    await subscriber.subscribe("t")
    for seen in await subscriber.receive_all(items):
        if kind.request:
            await subscriber.respond(seen)  # or it would stay open for a century
    await bus.settle(subscriber)


@case("STORE-1", clients=2, stored=9, disruptive=_LONG_LIVED)
async def any_timeout_is_stored(bus: Bus) -> None:
    """Every `u32` above 0 is a Timeout."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    items = [publisher.message("t", timeout=each) for each in _HUGE_TIMEOUTS]
    await bus.store_all(publisher, items)
    await subscriber.subscribe("t")
    await subscriber.receive_all(items)


@case("STORE-3", each=PLAIN_KINDS, clients=2, stored=1, seconds=2.2)
async def old_timeout_spares_a_new_item(bus: Bus, kind: Kind) -> None:
    """An item outlives the Timeout of a delivered one with its topic and its number."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    timeout, packet_id = bus.short_timer, 7 if kind.request else None
    end = time.monotonic() + timeout
    first = await bus.store(publisher, "t", kind=kind, timeout=timeout, packet_id=packet_id)
    await subscriber.subscribe("t")
    bus.check_in_time(end)
    with given("STORE-1"):
        seen = await subscriber.receive(first)
        if kind.request:
            bus.check_in_time(end - bus.slack)
            await answer(subscriber, seen, publisher)
    await subscriber.unsubscribe("t")
    second = await bus.store(publisher, "t", kind=kind, packet_id=packet_id)
    bus.check_in_time(end)
    await wait_for_expiry(bus, timeout)
    await subscriber.subscribe("t")
    await subscriber.receive(second)


@case("STORE-3", clients=2, stored=1)
async def message_outlives_its_publishers_clean_start(bus: Bus) -> None:
    """CleanStart cancels requests; a stored message stays."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = await bus.store(publisher, "t")
    await publisher.leave()
    await bus.reconnect(publisher, clean_start=True)
    await subscriber.subscribe("t")
    await subscriber.receive(item)


@case("STORE-8", each=PLAIN_KINDS, clients=2, stored=1)
async def items_follow_the_suback(bus: Bus, kind: Kind) -> None:
    """SUBACK comes before a stored item, even a priority one."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = await bus.store(publisher, "t", kind=Kind(kind.request, priority=True))
    before = len(subscriber.link.arrivals)
    await subscriber.subscribe("t")
    with given("STORE-1"):
        seen = await subscriber.receive(item)
    order = [each.packet for each in subscriber.link.arrivals[before:]]
    if any(isinstance(packet, wire.Suback) for packet in order[order.index(seen) :]):
        raise Breach("SUBACK, then the stored item", "the stored item, then SUBACK")


_ORDERS = {
    "messages": (MESSAGE, MESSAGE, MESSAGE, MESSAGE),
    "messages-and-requests": (REQUEST, MESSAGE, REQUEST, MESSAGE),
    "priority-messages": (MESSAGE, PRIORITY_MESSAGE, MESSAGE, PRIORITY_MESSAGE),
    "everything": (REQUEST, PRIORITY_MESSAGE, MESSAGE, PRIORITY_REQUEST, PRIORITY_MESSAGE),
}


@case("STORE-8", each=_ORDERS, clients=2, stored=5)
async def priority_first_then_oldest(bus: Bus, kinds: tuple[Kind, ...]) -> None:
    """Priority items come first, and otherwise age decides: not topic, kind, number or Timeout."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    items = [
        publisher.message(
            f"a/{'zaz'[position % 3]}",
            kind=kind,
            timeout=bus.item_timeout + (3, 1, 4, 0, 2)[position],
            packet_id=9 - position if kind.request else None,
        )
        for position, kind in enumerate(kinds)
    ]
    await bus.store_all(publisher, items)
    await subscriber.subscribe("a/#")
    with given("STORE-1"):
        await bus.until(
            subscriber.link, lambda: all(map(subscriber.has, items)) or None, "every stored item"
        )
    await subscriber.receive_in_order(sorted(items, key=lambda item: not item.priority))
