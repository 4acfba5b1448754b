"""The asyncio node. What it shares with the threaded one is tested there."""

import asyncio
import inspect

import pytest

from tbus.client import TimedOut
from tbus.client.direct import AsyncNode, Node, NoReply
from tests.direct.rig import PATIENCE


@pytest.fixture
def run(directory):
    """Runs a coroutine function with two nodes."""

    def with_nodes(test, **options):
        async def main():
            async with (
                AsyncNode(directory.address, timeout=PATIENCE) as provider,
                AsyncNode(directory.address, timeout=PATIENCE, **options) as asker,
            ):
                await test(provider, asker)

        asyncio.run(main())

    return with_nodes


def test_it_has_the_methods_of_the_threaded_node():
    def methods(kind):
        public = (name for name in vars(kind) if not name.startswith("_") and name != "submit")
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert methods(AsyncNode) == methods(Node)


def test_signals_of_many_tasks_keep_their_order_across_lookups(run):
    async def test(subscriber, sender):
        events = await subscriber.subscribe("a.*")
        await sender.lookup("a.n1")  # those for it could overtake the others
        names = [f"a.n{number % 7}" for number in range(300)]
        await asyncio.gather(*map(sender.signal, names))
        await sender.flush()
        assert [(await subscriber.receive(events)).topic for _ in names] == names

    run(test)


def test_more_requests_at_once_than_may_be_open(run):
    async def test(provider, asker):
        async def double(message):
            await asyncio.sleep(0)
            return message.body * 2

        await provider.provide("double", double, concurrency=4)
        asked = [b"%d" % number for number in range(500)]
        found = await asyncio.gather(*(asker.request("double", each) for each in asked))
        assert found == [each * 2 for each in asked]

    run(test, max_requests=8)


def test_a_long_stream_waits_for_its_reader(run):
    async def test(provider, asker):
        sent = 0

        async def stream(message):
            nonlocal sent
            while sent < 200:
                await message.reply(bytes(1 << 19), more=True)
                sent += 1

        await provider.provide("stream", stream)
        ahead = []
        async for _ in asker.replies("stream"):
            for _ in range(20):
                await asyncio.sleep(0)
            ahead.append(sent - len(ahead))
        assert len(ahead) == 200 and max(ahead) < 120

    run(test)


def test_failures_and_a_canceled_request(run):
    async def test(provider, asker):
        await provider.provide("fails", lambda _: 1 / 0)
        jobs = await provider.provide("silent")
        with pytest.raises(NoReply):
            await asker.request("fails")
        task = asyncio.create_task(asker.request("silent"))
        await provider.receive(jobs)
        task.cancel()
        await asyncio.wait([task])
        with pytest.raises(TimedOut):  # and not for want of room
            await asker.request("silent", timeout=0.05)
        with pytest.raises(NoReply):
            await asker.request("fails")

    run(test, max_requests=1)


def test_a_subscription_is_known_even_to_a_loop_that_has_not_run_since(run, node):
    async def test(_, sender):
        subscriber = node()
        assert await sender.signal("a") == 0
        subscriber.subscribe("a")  # this blocks the loop
        assert await sender.signal("a") == 1

    run(test)
