"""tbus fuzz --protocol direct reaches a directory's logic, and harms nothing else."""

import asyncio
import shlex
import sys

import pytest

from tbus.common.address import Address
from tbus.conformance.suites.direct.harness.ports import Ports
from tbus.fuzz.direct.adapter import DirectAdapter
from tbus.fuzz.engine.outcome import Coverage, PlayMode
from tbus.fuzz.generic.script import from_json, to_json
from tbus.fuzz.generic.server import Server
from tbus.spec.protocols.direct.protocol import default
from tests.direct.rig import Directory
from tests.fuzz.direct.planted import CORNERS, Planted
from tests.fuzz.test_command import fuzz, until_a_finding
from tests.shared_files import CHECKOUT


async def play(port, count, *, is_done=bool, sources=("nodes", "relay"), disruptive=True):
    """Each script goes through its stored form."""
    adapter, server = (
        DirectAdapter(),
        Server(address=Address("127.0.0.1", port), disruptive=disruptive),
    )
    plan = adapter.plan(default(), 1, disruptive=disruptive)
    await adapter.prepare(server)
    for number in range(count):
        script = from_json(to_json(next(plan.sources[sources[number % len(sources)]])))
        await adapter.play(server, script, Coverage(), PlayMode(short_wait=0.1))
        if is_done():
            break
    server.probes += plan.possible_probes()
    return await adapter.seems_alive(server, 30)


def test_scripts_reach_every_corner():
    reached = set()

    async def run():
        async with Planted(reached.add).serving() as port:
            await play(port, 2000, is_done=lambda: reached >= set(CORNERS))

    asyncio.run(run())
    assert reached >= set(CORNERS)


def test_our_directory_survives_without_an_exception():
    with Directory() as ours:  # leaving it checks that its loop has caught nothing
        assert asyncio.run(play(ours.port, 30))


def test_a_directory_in_use_is_sent_only_our_ports_and_topics_and_short_timeouts(monkeypatch):
    held, ports, subscribes = {0}, set(), []
    close = Ports.close
    monkeypatch.setattr(Ports, "close", lambda self: (held.update(self.numbers), close(self)))

    class Recording(Planted):
        async def accepts(self, address):
            return True

        async def Listen(self, node, asked):
            ports.add(asked.port if asked.ip4 or asked.ip6 else 0)
            await super().Listen(node, asked)

        async def Subscribe(self, node, asked):
            subscribes.append(asked)
            await super().Subscribe(node, asked)

    async def run():
        async with Recording(lambda corner: None).serving() as port:
            sources = "nodes", "boundaries", "damage", "sequences", "sweep"
            await play(port, 100, sources=sources, disruptive=False)

    asyncio.run(run())
    assert len(ports) > 10 and ports <= held
    assert {it.topic[0][:3] for it in subscribes} == {"tbu", "tbc"}
    assert max(it.timeout for it in subscribes) == 200


def planted(corner, harm):
    words = ["env", f"PYTHONPATH={CHECKOUT}", sys.executable, "-S", "-m", Planted.__module__]
    return f"{shlex.join(words)} {corner} {harm} {{port}}"


@pytest.mark.parametrize(
    ("corner", "harm"),
    [
        ("update", "crash"),
        *(pytest.param(it, "crash", marks=pytest.mark.slow) for it in CORNERS if it != "update"),
        pytest.param("resume", "hang", marks=pytest.mark.slow),
        pytest.param("update", "stuck-table", marks=pytest.mark.slow),
    ],
)
def test_planted_bug_is_found_and_replays_until_it_is_fixed(tmp_path, corner, harm):
    flags = "--protocol", "direct", "--spawn", planted(corner, harm)
    code, finding, replay = until_a_finding(tmp_path, *flags)
    assert (code, finding["check"]) == (1, "crash" if harm == "crash" else "hang")
    assert fuzz(*replay).returncode == 1
    assert fuzz("--spawn", planted(corner, "none"), "--replay", replay[-1]).returncode == 0
