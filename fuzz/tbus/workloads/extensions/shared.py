"""A group whose members come and go, beside a plain subscriber (SHARE-1, 3, 6, 7 and 8)."""

import random

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.shared import NOT_IN_GROUP_NAMES, SHARE_PREFIX

from ...script import Option
from .. import exchanges
from ..stream import Stream
from ..workload import Workload

_MOST_MEMBERS = 4


async def _share_out(
    work: Workload, publisher: Stream, members: list[Stream], sent: list[wire.Publish], rule: str
) -> dict[Stream, list[wire.Publish]]:
    """Each of `sent` has gone to exactly one member. Returns what each has got."""
    await work.wait_for(publisher, lambda: sum(len(each.items) for each in members) >= len(sent))
    for member in members:
        await work.settle(publisher, member)
    shares = {member: list(member.items) for member in members}
    for member in members[1:]:
        members[0].items.extend(member.items)
        member.items.clear()
    await work.expect(members[0], sent, rule, is_live=False)
    await work.expect_nothing(members[0], publisher, rule, "one member has had it")
    return shares


async def run(work: Workload) -> None:
    rng, topic = random.Random(work.step.number), work.topic("jobs/a")
    group = "".join(each for each in work.step.name if each not in NOT_IN_GROUP_NAMES + "/") or "g"
    plain_filter = work.topic("jobs/#") if work.has(Option.WILDCARD) else topic
    shared_filter = f"{SHARE_PREFIX}{group}/{plain_filter}"
    publisher, listener = await work.client("publisher"), await work.client("listener")
    members: list[Stream] = []
    for _ in work.windows(1, "a group gets items while members come and go"):
        count = range(rng.randint(1, 6))
        kept = [work.item(topic, is_kept=True) for _ in count if not members][: work.most_stored]
        work.publish(publisher, kept)
        await work.settle(publisher)
        while len(members) < 2 or (len(members) < _MOST_MEMBERS and rng.random() < 0.5):
            members.append(await work.subscriber(shared_filter, name="member"))
            await work.expect(members[-1], kept, "SHARE-6", is_live=False)
            kept = []

        await work.subscribe(listener, [rng.choice((topic, f"{SHARE_PREFIX}{group}2/{topic}"))])
        messages = [work.item(topic, each) for each in count]
        await exchanges.deliver(work, publisher, listener, messages, "SHARE-3")
        await _share_out(work, publisher, members, messages, "SHARE-1")
        await work.leave(listener)
        listener = await work.client("listener", listener.id)

        requests = [work.item(topic, each, request_id=each + 1) for each in count]
        work.publish(publisher, requests)
        shares = await _share_out(work, publisher, members, requests, "SHARE-1")
        leaver = members.pop(rng.randrange(len(members)))
        await work.leave(leaver, work.step.ending)
        moved = await _share_out(work, publisher, members, shares.pop(leaver), "SHARE-8")
        # That its id is free shows that the broker has noticed, even if it had no request.
        await work.leave(await work.client("successor", leaver.id))
        leaver.close()
        quitters = members if rng.random() < 0.3 else members[:1]
        for member in quitters:
            await work.unsubscribe(member, [shared_filter], rule="SHARE-7")
        for member in members:
            await exchanges.answer(
                work, member, publisher, shares[member] + moved[member], "SHARE-7"
            )
        for member in quitters:
            await work.leave(member)
        members = [each for each in members if each not in quitters]
