"""Running Direct's suites in this process, on directories and nodes that are in it too."""

import asyncio
import contextlib
import shlex

from tbus.common.address import Address
from tbus.conformance.engine.run import check
from tbus.conformance.engine.selection import select
from tbus.conformance.suites.direct.directory_suite import DIRECTORY_SUITE
from tbus.conformance.suites.direct.front import DirectSettings
from tbus.conformance.suites.direct.node_suite import NODE_SUITE


def _judge(suite, only, **settings):
    chosen = vars(select(suite, only=only))
    return check(suite, DirectSettings(program="tbus conform", **chosen, **settings))


async def judge_port(port, *only, **settings):
    settings = {"address": Address("127.0.0.1", port), "disruptive": True, **settings}
    return await _judge(DIRECTORY_SUITE, only, **settings)


async def judge_directory(kind, *only, **settings):
    async with kind().serving() as port:
        return await judge_port(port, *only, wait=30, **settings)


async def judge_driver_at(port, *only, **settings):
    """Each driver is a shell that names the suite's port there, and then passes the lines on."""
    bridge = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo $0 >&3; cat <&3 & exec cat >&3"
    client = f"exec bash -c {shlex.quote(bridge)} {{port}}"
    return await _judge(NODE_SUITE, only, client=client, **settings)


async def judge_node(kind, *only, **settings):
    async def drive(reader, writer):
        def say(line):
            if not writer.is_closing():
                writer.write(line.encode())

        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await kind(("127.0.0.1", int(await reader.readline())), say).drive(reader)

    with contextlib.closing(await asyncio.start_server(drive, "127.0.0.1", 0)) as server:
        return await judge_driver_at(server.sockets[0].getsockname()[1], *only, **settings)


def judge_all(judge, jobs, at_once=12, **settings):
    """`jobs` has, by name, a class and what to run on it. They share one loop."""

    async def run():
        room = asyncio.Semaphore(at_once)

        async def one(job):
            async with room:
                return await judge(*job, **settings)

        return await asyncio.gather(*map(one, jobs.values()))

    return dict(zip(jobs, asyncio.run(run()), strict=True))


def breaches(report):
    return {it.case.id: (it.expected, it.observed) for it in report.results if it.is_breach}


def broken_rules(report, verdicts=("fail", "warn")):
    return {it.rule.id for it in report.results if it.verdict in verdicts}
