"""Directories that crash or hang in one corner of their logic: `planted CORNER HARM PORT`."""

import asyncio
import os
import sys
import time

from tests.conformance.suites.direct.plain_directory import Directory

CORNERS = {
    "conflict": "a Subscribe meets another node's exclusive one",
    "subtopic": "a Subscribe is below another node's that allows no subtopic",
    "resume": "a held subscription is resumed",
    "lapse": "a held subscription lapses",
    "update": "a node leaves whose subscription is in another's cache",
    "waiting": "a LookupExact has to wait",
    "reply": "a Reply comes back through the relay",
    "orphan": "its sender has left by then",
}


class Planted(Directory):
    def __init__(self, reach):
        super().__init__()
        self.reach = reach

    def objection(self, new, table):
        flag = super().objection(new, table)
        if flag and super().objection(new, [it for it in table if it.node is not new.node]):
            self.reach(flag)
        return flag

    def replace(self, old):
        self.reach("resume")
        old.timer = old.timer.cancel()
        super().replace(old)

    def remove(self, it):
        if it.timer:
            self.reach("lapse")
        elif it.node not in self.connections and self.watchers(it):
            self.reach("update")
        super().remove(it)

    def must_wait(self, found):
        if waits := super().must_wait(found):
            self.reach("waiting")
        return waits

    def pass_back(self, relay, answer):
        if answer.name == "Reply" and answer.corr_id in relay.forwarded:
            self.reach(
                "reply" if relay.forwarded[answer.corr_id][0] in self.connections else "orphan"
            )
        super().pass_back(relay, answer)


async def main(corner, harm, port):
    def reach(reached):
        if reached != corner:
            return
        if harm == "crash":
            print(f"PlantedError: {CORNERS[corner]}", file=sys.stderr, flush=True)
            os._exit(70)
        elif harm == "hang":
            time.sleep(600)
        elif harm == "stuck-table":  # it still gives out ids
            directory.Lookup = lambda *_: asyncio.sleep(600)

    async with (directory := Planted(reach)).serving(int(port)):
        await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
