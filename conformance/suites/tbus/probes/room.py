"""Whether a gentle run can store an item without evicting one of the broker's owner."""

import asyncio
import contextlib
import ipaddress
import json
import random
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip

from ..harness.bus import Bus
from ..harness.target import GENTLE_STORED_ITEMS, TBusTarget
from ..harness.traffic import REQUEST, Verbatim

_GENTLE_STORED_BYTES = 256 << 10
_TRIES = 40  # to find a free client slot
FULL = "the broker's store has too little room, and storing would evict what others keep there"
UNKNOWN = (
    "the broker is on another machine and does not say how much room its store has; "
    f"add --may-store if it has room for {GENTLE_STORED_ITEMS} items"
)


class Room(NamedTuple):
    items: int
    size: int | None  # in bytes, if it limits them

    def holds(self, items: int) -> bool:
        return self.items >= items and (self.size is None or self.size >= _GENTLE_STORED_BYTES)


async def why_not_store(target: TBusTarget, *, may_store: bool) -> str:
    """Empty if the run may store. Sets `target.reports_room`."""
    if target.disruptive:
        return ""
    room, bus = await _ask(target)
    target.reports_room = room is not None
    if room is not None:
        return "" if room.holds(GENTLE_STORED_ITEMS) else FULL
    is_local = any(
        _is_one_machine(each.ends.suite.host, each.ends.subject.host) for each in bus.links
    )
    return "" if may_store or is_local else UNKNOWN


async def has_room(target: TBusTarget, items: int) -> bool:
    """Ask again before each case, because other clients go on storing meanwhile."""
    room, _ = await _ask(target, target.timeout)
    return room is not None and room.holds(items)


async def _ask(target: TBusTarget, seconds: float = 0) -> tuple[Room | None, Bus]:
    for _ in range(_TRIES):
        with contextlib.closing(bus := Bus(target)), contextlib.suppress(ServerFull):
            return await ask_room(bus, seconds), bus
        await asyncio.sleep(random.uniform(0.1, 0.5))
    return None, bus


async def ask_room(bus: Bus, seconds: float = 0) -> Room | None:
    """What the broker says of its store (STORE-11). Most say nothing, so the wait is short."""
    with contextlib.suppress(Breach, Skip):
        client = await bus.client("inquirer")
        await client.publish(Verbatim(wire.STORE_ROOM_TOPIC), b"", kind=REQUEST)
        await bus.poll(
            lambda: client.link.closed or client.unread(wire.Publish, response=True) or None,
            seconds + 2 * bus.slack + bus.target.pace.backlog,
        )
        for response in client.unread(wire.Publish, response=True):
            return _read(response.payload)
    return None


def _read(payload: bytes) -> Room | None:
    try:
        facts = json.loads(payload)
        size = facts.get("free_bytes")
        return Room(int(facts["free_items"]), None if size is None else int(size))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        return None


def _is_one_machine(ours: str, theirs: str) -> bool:
    return ours == theirs or ipaddress.ip_address(theirs).is_loopback
