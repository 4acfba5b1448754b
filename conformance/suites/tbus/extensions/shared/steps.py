"""Steps that the cases of groups share."""

from collections.abc import Sequence

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ...harness.bus import Bus, together
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import Verbatim


def shared(client: Client, topic_filter: str = "t", group: str = "g") -> Verbatim:
    return Verbatim(f"{SHARE_PREFIX}{group}/{client.topic(topic_filter)}")


async def join(bus: Bus, count: int, topic_filter: str = "t", group: str = "g") -> list[Client]:
    members = await bus.clients(*["member"] * count)
    for member in members:
        await member.subscribe(shared(member, topic_filter, group))
    return members


async def one_gets(
    members: Sequence[Client], sent: wire.Publish, *, after: Client
) -> tuple[Client, wire.Publish]:
    """The only member that got it, and what that one saw."""
    await together(member.catch_up(after) for member in members)
    takers = [member for member in members if member.has(sent)]
    if len(takers) != 1:
        names = " and ".join(member.name for member in takers) or "no member"
        raise Breach(f"exactly one member gets {describe(sent)}", f"{names} got it")
    seen = await takers[0].receive(sent)
    if takers[0].has(sent):
        raise Breach(f"{takers[0].name} gets it once", f"a second {describe(sent)}")
    return takers[0], seen
