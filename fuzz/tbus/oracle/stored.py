"""Judging what comes out of the store, and what is reported as evicted from it."""

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ...engine.outcome import Violation
from ..script import Step
from . import deliveries
from .session import Session
from .state import KEPT, Fate, Item, Party, key_of
from .store import World


async def collect(
    session: Session, party: Party, due: list[Item], optional: list[Item], rule: str
) -> list[Item]:
    """The stored ones of `due` must have come, and `optional` ones may. Gives all that did."""
    client, stock = party.online, session.stock
    session.coverage.rules.add(rule)

    def came() -> list[Item]:
        return [item for item in (*due, *optional) if deliveries.has(session, client, item)]

    def fits(world: World) -> bool:
        return world.issuperset(got) and got.issuperset(world.intersection(due))

    got = set(came())
    if not stock.allows(fits):
        for item in filter(stock.surely_has, due):
            if item not in got:
                blamed = _who_promised(session, item, rule)
                await deliveries.await_copy(session, client, item, blamed, "stored-missing")
        got = set(came())
        if not stock.allows(lambda world: world.issuperset(got)):
            breach = Breach(f"at most {stock.limit} items are stored", f"also these {len(got)}")
            raise Violation("STORE-4", "over-the-limit", breach)

        def consistent() -> bool | None:
            got.update(came())
            return stock.allows(fits) or None

        expected = f"{party.name} gets as many items as a limit of {stock.limit} keeps"
        await session.need(client, consistent, "STORE-4", "under-the-limit", lambda: expected)
    stock.learn(fits)

    place = {key: n for n, key in enumerate(deliveries.mail(session, client))}
    arrived = sorted(got, key=lambda item: place[key_of(item.packet)])
    session.observe(None, "stored items", sorted(item.serial for item in got))
    if not party.is_neighbour and rule == "STORE-1":
        session.observe("STORE-8", "order of stored items", [item.serial for item in arrived])
    for item in arrived:
        item.holders.pop(client, None)
        deliveries.take(session, client, item)
    return arrived


def _who_promised(session: Session, item: Item, rule: str) -> str:
    """The rule that a stored item's absence most likely breaks."""
    if session.stock.has_overflowed and item.packet.priority:
        return "STORE-5"
    if session.stock.has_overflowed and item.packet.request:
        return "STORE-6"  # it may have been evicted, but that was not reported
    return item.fate.rule if item.fate.why == KEPT else rule


async def admit(session: Session, items: list[Item]) -> None:
    """Store these, and hold the broker to STORE-6 for the requests that gave way."""
    stock = session.stock
    before = [item for item in stock.possible if item.packet.request and item.owner.client]
    sure = [item for item in before if stock.surely_has(item)]
    for item in items:
        item.fate = Fate("STORE-1", "nothing has asked for it")
        stock.add(item)
    if not stock.has_overflowed:
        return
    session.coverage.rules.update(("STORE-4", "STORE-5"))

    def is_reported(request: Item) -> bool:
        state, number = wire.RequestState.DELETED_FROM_STORAGE, request.packet.packet_id
        return bool(request.owner.online.unread(wire.Reqack, packet_id=number, request_state=state))

    def fits(world: World) -> bool:
        reported = [each for each in (*before, *items) if each.packet.request and is_reported(each)]
        return world.isdisjoint(reported) and all(
            each in world or each in reported for each in sure
        )

    if sure:
        expected = f"REQACK 10 for whichever gave way, of items {[each.serial for each in sure]}"
        rule = (
            "STORE-5"
            if any(is_reported(each) and each.packet.priority for each in sure)
            else "STORE-6"
        )
        client = sure[0].owner.online
        await session.need(
            client, lambda: stock.allows(fits) or None, rule, "eviction", lambda: expected
        )
    if stock.allows(fits):
        stock.learn(fits)
    for item in session.items:
        request = item.request or item
        if request.state in ("stored", "answered") and _is_in_doubt(session, item, request):
            # Its number is free if it surely went; a neighbour that has it may still answer.
            is_over = not stock.may_have(item) and not request.holders
            session.advance(request, "evicted", "ended" if is_over else "unknown")
    session.observe(None, "stored items", [item.serial for item in stock.possible])


def _is_in_doubt(session: Session, item: Item, request: Item) -> bool:
    is_what_waits = (request.state == "answered") == (item is not request)
    return is_what_waits and not session.stock.surely_has(item)


async def set_limit(session: Session, step: Step) -> bool:
    # Only a SHOULD says what becomes of items above a lower limit.
    if step.number < session.stock.most:
        return False
    session.tell(f"the bystander sets $memoryLimit to {step.number}")
    await session.bystander.send(session.limit_message(session.bystander, step.number))
    await session.settle_bystander()
    session.stock.limit = step.number
    return True
