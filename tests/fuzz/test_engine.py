"""The engine finds, shrinks and saves a crash of a server that does not speak TBus."""

import asyncio
import contextlib
import json
import shlex
import sys
from dataclasses import replace

from tbus.conformance.engine.outcome import Breach
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.trace import Trace
from tbus.fuzz.engine.adapter import Adapter
from tbus.fuzz.engine.campaign import BaseCampaign
from tbus.fuzz.engine.files import save_finding
from tbus.fuzz.engine.findings import FindingLog
from tbus.fuzz.engine.outcome import PlayResult, Violation
from tbus.fuzz.engine.runner import Runner
from tbus.fuzz.engine.script import BaseScript

# It echoes lines, and dies when one connection closes a file twice.
SERVER = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as peer, peer.makefile("rb") as lines:
        closed = 0
        for line in lines:
            if (closed := closed + (line == b"close\\n")) == 2:
                os.write(2, b"double free")
                os._exit(70)
            peer.sendall(line)
"""


async def echoed(target, lines):
    """How many of the lines come back."""
    count = 0
    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection(*target.address[:2])
        with contextlib.closing(writer):
            for line in lines:
                writer.write(f"{line}\n".encode())
                if not await reader.readline():
                    break
                count += 1
    return count


class Echo(Adapter):
    crash_rule = "ECHO-1"

    async def play(self, target, script, coverage, mode):
        count = await echoed(target, script.steps)
        played = replace(script, steps=script.steps[: count + 1])
        result = PlayResult(played, list(played.steps), [], Trace(), mode.waived)
        if count < len(script.steps):
            result.violation = Violation("ECHO-1", "echo", Breach("the line", "a close"))
        return result

    async def is_alive(self, target):
        return await echoed(target, ["ping"]) == 1

    def to_json(self, script):
        return {"steps": script.steps}


class TwoScripts(BaseCampaign):
    async def search(self):
        for words in ("open close", "open close read close read"):
            script = BaseScript(steps=tuple(words.split()))
            await self.follow_up(script, await self.play(script))


def test_crash_is_shrunk_confirmed_and_saved(tmp_path):
    async def run():
        command = shlex.join([sys.executable, "-Sc", SERVER]) + " {port}"
        async with Target.open(Settings(spawn=command, program="fuzz")) as target:
            log = FindingLog(Echo(), lambda finding: save_finding(finding, tmp_path, seed=1))
            await TwoScripts(runner=Runner(log.adapter, [target]), log=log, seconds=60).run()

    asyncio.run(run())
    (path,) = (tmp_path / "findings").iterdir()
    saved = json.loads(path.read_text())
    assert path.name.startswith("ECHO-1-crash-")
    assert saved["script"] == {"steps": ["close", "close"]}
    assert (saved["observed"], saved["server_stderr"]) == (
        "it exited with status 70",
        "double free",
    )
