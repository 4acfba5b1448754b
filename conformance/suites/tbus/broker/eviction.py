"""STORE-5 to STORE-7, and STORE-10: what a full store evicts."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import MESSAGE, PRIORITY_MESSAGE, PRIORITY_REQUEST, REQUEST, Kind
from ..registry import case
from .small_store import Store, limited
from .steps import EVICTED, ask

STORE = Stage.STORE

_N, _P = MESSAGE, PRIORITY_MESSAGE
_ARRIVALS = {
    "priority-arrives": (_N, _N, _P, _P),
    "plain-arrives": (_P, _P, _N, _N),
    "priority-is-oldest": (_P, _N, _N, _P),
    "priority-is-newest": (_N, _P, _N, _P),
    "message-against-requests": (REQUEST, REQUEST, _P, _P),
    "requests-against-messages": (_P, _P, REQUEST, REQUEST),
    "priority-requests": (PRIORITY_REQUEST, _N, REQUEST, PRIORITY_REQUEST),
}


@case("STORE-5", each=_ARRIVALS, stage=STORE, stored=1)
async def priority_items_stay(bus: Bus, kinds: tuple[Kind, ...]) -> None:
    """Four items meet a limit of two, and the two with priority are the ones kept."""
    store = await limited(bus, 2)
    await store.expect_kept([item for item in await store.put(*kinds) if item.priority])


@case("STORE-5", each={"stored": True, "arriving": False}, stage=STORE, stored=1)
async def priority_response_stays(bus: Bus, comes_first: bool) -> None:
    """A priority response is kept rather than a plain request."""
    store = await limited(bus, 1)
    await store.put(*[REQUEST] * (not comes_first))
    requester, response = await store.put_response(PRIORITY_REQUEST)
    await store.put(*[REQUEST] * comes_first)
    await (await bus.reconnect(requester)).receive(response)


@case("STORE-5", each={"stored": True, "arriving": False}, stage=STORE, stored=1)
async def priority_message_beats_a_response(bus: Bus, comes_first: bool) -> None:
    """A priority message is kept rather than a plain response."""
    store = await limited(bus, 1)
    items = await store.put(*[_P] * comes_first)
    await store.put_response()
    await store.expect_kept(items or await store.put(_P))


@case("STORE-5", stage=STORE, stored=1)
async def priority_items_outlast_a_lower_limit(bus: Bus) -> None:
    """Whatever a lower limit evicts, it is not the priority items."""
    store = await limited(bus, 4)
    items = await store.put(_P, _N, REQUEST, _P)
    await bus.set_memory_limit(store.publisher, 2)
    await store.expect_kept([item for item in items if item.priority])


async def _evict_by_priority(store: Store, evictor: Client) -> None:
    """Push the one stored request out, and make sure that it went."""
    urgent = await store.bus.store(evictor, "t", kind=PRIORITY_MESSAGE)
    with given("STORE-5"):
        await store.expect_kept([urgent])
    with given("STORE-4"):
        await store.collector.expect_nothing(after=evictor, because="the limit is 1")


@case("STORE-6", each={str(n): n for n in (1, 0x1234, 65535)}, stage=STORE, stored=1, inferred=True)
async def publisher_is_told(bus: Bus, packet_id: int) -> None:
    """The publisher of an evicted request, not the evictor, gets REQACK 10 with its PacketId."""
    store = await limited(bus, 1)
    evictor = await bus.client("evictor")
    request = await bus.store(store.publisher, "t", kind=REQUEST, packet_id=packet_id)
    await _evict_by_priority(store, evictor)
    await store.expect_eviction_notice(request)
    evictor.rule_out(wire.Reqack, request_state=EVICTED)


@case("STORE-6", stage=STORE, stored=1, inferred=True)
async def publisher_is_told_on_its_new_connection(bus: Bus) -> None:
    """REQACK 10 finds a publisher that has reconnected."""
    store = await limited(bus, 1)
    request = await bus.store(store.publisher, "t", kind=REQUEST)
    await store.publisher.leave()
    store = store._replace(publisher=await bus.reconnect(store.publisher))
    await _evict_by_priority(store, store.publisher)
    await store.expect_eviction_notice(request)


@case("STORE-6", stage=STORE, stored=1, inferred=True)
async def publisher_has_left(bus: Bus) -> None:
    """Evicting the request of a publisher that is offline disturbs nobody."""
    store = await limited(bus, 1)
    leaver = await bus.client("leaver")
    await bus.store(leaver, "t", kind=REQUEST)
    await leaver.go_offline()
    with judging():
        await store.put(PRIORITY_MESSAGE)
        await store.publisher.catch_up(store.collector)
    store.publisher.rule_out(wire.Reqack, request_state=EVICTED)


@case(
    "STORE-6",
    each=cross(
        {"arrivals": False, "lower-limit": True}, {"plain": REQUEST, "priority": PRIORITY_REQUEST}
    ),
    stage=STORE,
    stored=1,
    inferred=True,
)
async def notices_match_the_losses(bus: Bus, row: tuple[bool, Kind]) -> None:
    """Among equal requests, each stored one that is lost is reported, and no other."""
    by_lowering, kind = row
    store = await limited(bus, 3)
    stored = await store.put(kind, kind, kind)
    if by_lowering:
        await bus.set_memory_limit(store.publisher, 1)
    else:
        await store.put(kind, kind)
    await store.collect(stored, at_least=1)
    await store.publisher.catch_up(store.collector)
    for request in stored:
        if store.collector.has(request):
            store.publisher.rule_out(
                wire.Reqack, packet_id=request.packet_id, request_state=EVICTED
            )
        else:
            await store.expect_eviction_notice(request)


@case("REQ-3", stage=STORE, stored=1, inferred=True)
async def number_is_free_after_eviction(bus: Bus) -> None:
    """The PacketId of an evicted request can be used again."""
    store = await limited(bus, 1)
    await bus.store(store.publisher, "t", kind=REQUEST, packet_id=7)
    await _evict_by_priority(store, store.publisher)
    await store.collector.subscribe("service")
    seen = await ask(store.publisher, store.collector, packet_id=7)
    await store.publisher.receive(await store.collector.respond(seen))


_PATTERNS = {"requests-arrive": "mmrr", "messages-arrive": "rrmm", "alternating": "rmmr"}


@case("STORE-7", each=cross(_PATTERNS, {"plain": False, "priority": True}), stage=STORE, stored=1)
async def messages_go_before_requests(bus: Bus, row: tuple[str, bool]) -> None:
    """Two messages and two requests of one priority meet a limit of two, and the requests stay."""
    pattern, priority = row
    store = await limited(bus, 2)
    items = await store.put(*(Kind(letter == "r", priority) for letter in pattern))
    await store.expect_kept([item for item in items if item.request])


@case("STORE-7", each={"stored": True, "arriving": False}, stage=STORE, stored=1)
async def messages_go_before_responses(bus: Bus, comes_first: bool) -> None:
    """A response is kept rather than a message of its priority."""
    store = await limited(bus, 1)
    await store.put(*[MESSAGE] * (not comes_first))
    requester, response = await store.put_response()
    await store.put(*[MESSAGE] * comes_first)
    await (await bus.reconnect(requester)).receive(response)


@case("STORE-7", stage=STORE, stored=1)
async def request_dropped_on_arrival(bus: Bus) -> None:
    """A request that finds the store full of priority items gets REQACK 10."""
    store = await limited(bus, 1)
    urgent, request = await store.put(PRIORITY_MESSAGE, REQUEST)
    with given("STORE-5"):
        await store.expect_kept([urgent])
    await store.expect_eviction_notice(request)


@case("STORE-10", stage=STORE, stored=1)
async def which_equal_item_goes(bus: Bus) -> str:
    """Which of equal items is dropped."""
    store = await limited(bus, 2)
    items = await store.put(MESSAGE, MESSAGE, MESSAGE)
    kept = await store.collect(items, at_least=2)
    ages = ("the oldest", "the newest stored one", "the arriving one")
    dropped = [age for age, item in zip(ages, items, strict=True) if item not in kept]
    return f"of equal items, drops {' and '.join(dropped) or 'none'}"
