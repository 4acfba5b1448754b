"""AsyncTBusClient against the reference broker."""

import asyncio
import socket

import pytest

import tbus.client
from tests.generators.python.generated import PATIENCE


def run(scenario, port, **options):
    async def main():
        async with (
            asyncio.timeout(PATIENCE),
            tbus.client.AsyncTBusClient(f"{scenario}-service", port=port, **options) as service,
            tbus.client.AsyncTBusClient(f"{scenario}-client", port=port, **options) as client,
        ):
            await scenario(service, client)

    asyncio.run(main())


def test_a_burst_passes_small_queues_in_order_before_the_disconnect(port):
    async def scenario(service, client):
        seen, payloads = asyncio.Queue(1), [b"%d" % n * 100 for n in range(1000)]
        await service.subscribe("burst", seen.put)
        for payload in payloads:
            await client.publish_message("burst", payload)
        await client.disconnect()
        assert [await seen.get() for _ in payloads] == payloads

    run(scenario, port, max_queued_bytes=5000)


def test_canceling_the_task_cancels_the_request(port):
    async def scenario(service, client):
        seen, release = asyncio.Queue(), asyncio.Event()

        async def slow(message):
            seen.put_nowait(message)
            await release.wait()

        await service.on_message("slow", slow)
        await service.subscribe("quick", bytes.upper)
        task = asyncio.create_task(client.request("slow", b"", timeout=PATIENCE))
        message = await seen.get()
        task.cancel()
        await asyncio.wait([task])
        assert await client.request("quick", b"a") == b"A"
        assert message.canceled
        release.set()
        with pytest.raises(tbus.client.TimedOut):
            await client.request("nobody", b"", timeout=0.01)

    run(scenario, port)


def test_a_broken_socket_is_replaced_and_subscriptions_work_again(port):
    async def scenario(service, client):
        await service.subscribe("again", bytes.upper)
        service._engine._io._socket.shutdown(socket.SHUT_RDWR)
        while service.connected:
            await asyncio.sleep(0)
        while not service.connected:
            await asyncio.sleep(0.01)
        assert await client.request("again", b"a", timeout=PATIENCE) == b"A"

    run(scenario, port, reconnect=True)
