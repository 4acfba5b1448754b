"""Judging what comes out of the store, and what is reported as evicted from it."""

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ...engine.outcome import Violation
from ..script import Step
from . import deliveries
from .session import Session
from .state import KEPT, Explanation, Item, Peer, key_of
from .store import Contents


async def collect(
    session: Session, peer: Peer, due: list[Item], optional: list[Item], rule: str
) -> list[Item]:
    """Those of `due` that are stored must come, and `optional` ones may. Returns all that came."""
    client, model_store = peer.online, session.model_store
    session.coverage.rules.add(rule)

    def came() -> list[Item]:
        return [item for item in (*due, *optional) if deliveries.has(session, client, item)]

    def fits(contents: Contents) -> bool:
        return contents.issuperset(got) and got.issuperset(contents.intersection(due))

    got = set(came())
    if not model_store.allows(fits):
        for item in filter(model_store.surely_has, due):
            if item not in got:
                blamed = _rule_of_absence(session, item, rule)
                await deliveries.await_copy(session, client, item, blamed, "stored-missing")
        got = set(came())
        if not model_store.allows(lambda contents: contents.issuperset(got)):
            breach = Breach(
                f"at most {model_store.limit} items are stored", f"also these {len(got)}"
            )
            raise Violation("STORE-4", "over-the-limit", breach)

        def consistent() -> bool | None:
            got.update(came())
            return model_store.allows(fits) or None

        expected = f"{peer.name} gets as many items as a limit of {model_store.limit} keeps"
        await session.need(client, consistent, "STORE-4", "under-the-limit", lambda: expected)
    model_store.learn(fits)

    place = {key: n for n, key in enumerate(deliveries.unclaimed(session, client))}
    arrived = sorted(got, key=lambda item: place[key_of(item.packet)])
    session.observe(None, "stored items", sorted(item.serial for item in got))
    if not peer.is_neighbour and rule == "STORE-1":
        session.observe("STORE-8", "order of stored items", [item.serial for item in arrived])
    for item in arrived:
        item.holders.pop(client, None)
        deliveries.take(session, client, item)
    return arrived


def _rule_of_absence(session: Session, item: Item, rule: str) -> str:
    """The rule that a stored item's absence most likely breaks."""
    if session.model_store.has_overflowed and item.packet.priority:
        return "STORE-5"
    if session.model_store.has_overflowed and item.packet.request:
        return "STORE-6"  # it may have been evicted, but that was not reported
    return item.explanation.rule if item.explanation.why == KEPT else rule


async def admit(session: Session, items: list[Item]) -> None:
    """Store these, and hold the broker to STORE-6 for the requests that were evicted."""
    model_store = session.model_store
    before = [item for item in model_store.possible if item.packet.request and item.owner.client]
    sure = [item for item in before if model_store.surely_has(item)]
    for item in items:
        item.explanation = Explanation("STORE-1", "nothing has asked for it")
        model_store.add(item)
    if not model_store.has_overflowed:
        return
    session.coverage.rules.update(("STORE-4", "STORE-5"))

    def is_reported(request: Item) -> bool:
        state, number = wire.RequestState.DELETED_FROM_STORAGE, request.packet.packet_id
        return bool(request.owner.online.unread(wire.Reqack, packet_id=number, request_state=state))

    def fits(contents: Contents) -> bool:
        reported = [each for each in (*before, *items) if each.packet.request and is_reported(each)]
        return contents.isdisjoint(reported) and all(
            each in contents or each in reported for each in sure
        )

    if sure:
        expected = f"REQACK 10 for whichever was evicted, of items {[each.serial for each in sure]}"
        rule = (
            "STORE-5"
            if any(is_reported(each) and each.packet.priority for each in sure)
            else "STORE-6"
        )
        client = sure[0].owner.online
        await session.need(
            client, lambda: model_store.allows(fits) or None, rule, "eviction", lambda: expected
        )
    if model_store.allows(fits):
        model_store.learn(fits)
    for item in session.items:
        request = item.request or item
        if request.state in ("stored", "answered") and _is_in_doubt(session, item, request):
            # Its number is free if it surely went; a neighbour that has it may still answer.
            is_over = not model_store.may_have(item) and not request.holders
            session.advance(request, "evicted", "ended" if is_over else "unknown")
    session.observe(None, "stored items", [item.serial for item in model_store.possible])


def _is_in_doubt(session: Session, item: Item, request: Item) -> bool:
    is_what_waits = (request.state == "answered") == (item is not request)
    return is_what_waits and not session.model_store.surely_has(item)


async def set_limit(session: Session, step: Step) -> bool:
    # Only a SHOULD says what becomes of items above a lower limit.
    if step.number < session.model_store.most:
        return False
    session.tell(f"the bystander sets $memoryLimit to {step.number}")
    await session.bystander.send(session.limit_message(session.bystander, step.number))
    await session.settle_bystander()
    session.model_store.limit = step.number
    return True
