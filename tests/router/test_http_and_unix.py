import asyncio
import contextlib
import time

import aiohttp
import pytest
from aiohttp import web

from tbus.common.tls import client_context
from tbus.conformance.transport.spawn import free_port
from tbus.router.event import from_json
from tbus.router.port import Outcome, Rejected
from tests.router.rig import event, in_loop, running, until
from tests.router.test_brokers import HARD


@contextlib.asynccontextmanager
async def webhook(*answers):
    """It gives these statuses and headers, and then 204."""
    times, answers = [], list(answers)

    async def answer(request):
        times.append(time.monotonic())
        status, headers = answers.pop(0) if answers else (204, {})
        return web.Response(status=status, headers=headers)

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    try:
        yield {"b": {"url": f"http://127.0.0.1:{port}/hook"}}, times
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("status", "requests", "outcome"),
    [
        *((it, 1, Outcome.DELIVERED) for it in (200, 202)),
        *((it, 2, Outcome.DELIVERED) for it in (408, 429, 500, 503)),
        *((it, 1, Outcome.DEAD_LETTERED) for it in (302, 307, 400, 410, 413)),
    ],
)
@in_loop
async def test_statuses(tmp_path, status, requests, outcome):
    async with webhook((status, {"Location": "/moved"})) as (ports, times):
        async with running(tmp_path, ports) as rig:
            rig["a"].offer(event(1))
            await until(lambda: rig["a"].outcomes)
        assert (len(times), rig["a"].outcomes) == (requests, [outcome])


@in_loop
async def test_retry_after_holds_back_every_event(tmp_path):
    async with webhook((429, {"Retry-After": "1"})) as (ports, times):
        async with running(tmp_path, ports) as rig:
            rig["a"].offer(event(1))
            await until(rig.retries)
            rig["a"].offer(event(2))
            await until(lambda: len(rig["a"].outcomes) == 2)
        assert min(times[1:]) >= times[0] + 1


@in_loop
async def test_a_webhook_is_answered_after_the_destinations(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/in"
    ports = {"a": {"url": url, "max_body": 1000}}
    async with (
        running(tmp_path, ports, limits={"max_pending": 1}) as rig,
        aiohttp.ClientSession(headers={"Cookie": "hunter2"}) as session,
    ):

        async def post(body, to=url):
            async with session.post(to, data=body) as response:
                return response.status

        rig["b"].is_held = True
        first = asyncio.create_task(post(event(1)))
        await until(lambda: rig.link("a").pending)
        assert await post(event(2)) == 503 and not first.done()
        rig["b"].is_held = False
        assert await first == 200 and rig["b"].ids == ["1"]
        rig["b"].faults.append(Rejected("no"))
        assert [await post(it) for it in (event(3), b"junk", b"x" * 1001)] == [202, 400, 413]
        assert await post(event(5).ljust(1000)) == 200
        assert await post(event(4), url + "/other") == 404
        assert len(rig.letters()) == 2 and "hunter2" not in rig.dead_letter_file.read_text()


@in_loop
async def test_binary_mode_over_tls_with_a_token(tmp_path, certificates, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "hunter2")
    port = {"url": f"https://127.0.0.1:{free_port()}", "token": {"env": "HOOK_TOKEN"}}
    server = {"certfile": str(certificates.server_cert), "keyfile": str(certificates.server_key)}
    client = {"tls": {"cafile": str(certificates.ca)}, "mode": "binary", "concurrency": 1}
    ports = {"in": port | {"tls": server}, "out": port | client}
    async with running(tmp_path, ports, [("a", "out"), ("in", "b")]) as rig:
        rig["a"].offer(*HARD[1:])
        await until(lambda: len(rig["a"].outcomes) == len(HARD[1:]))
        for got, sent in zip(rig["b"].got, map(from_json, HARD[1:]), strict=True):
            assert (got.attributes, got.data, got.structured) == (sent.attributes, sent.data, None)
        tls = client_context(certificates.ca, None, None)
        async with aiohttp.ClientSession() as session:
            assert (await session.post(port["url"], data=event(9), ssl=tls)).status == 401


@in_loop
async def test_a_unix_socket_acknowledges_after_the_destinations(tmp_path):
    ports = {"bus": {"url": "unix:s", "acknowledge": True}}
    async with running(tmp_path, ports, [("a", "bus"), ("bus", "b")]) as rig:
        rig["b"].is_held = True
        rig["a"].offer(*HARD)
        await until(lambda: rig.link("bus").pending == len(HARD))
        assert not rig["a"].outcomes
        rig["b"].is_held = False
        await until(lambda: len(rig["a"].outcomes) == len(HARD))
        got = {each.structured for each in rig["b"].got}
        assert got == {each.replace(b"\n", b" ") for each in HARD}
    assert not (tmp_path / "s").exists()


@in_loop
async def test_a_plain_unix_client_needs_to_read_nothing(tmp_path):
    async with running(tmp_path, {"a": {"url": "unix:s", "delivery": "best-effort"}}) as rig:
        _, writer = await asyncio.open_unix_connection(tmp_path / "s")
        writer.write(event(1) + b"\r\n\njunk\n" + event(2))
        writer.close()
        await until(lambda: rig["b"].ids == ["1", "2"] and rig.letters())
