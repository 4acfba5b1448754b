"""Several cores, each linked to all others."""

import itertools

from tests.reference_broker.rig import Rig


class Mesh:
    def __init__(self, *extensions):
        self.rigs = [
            Rig(broker_id=f"127.0.0.1:{6000 + n}", extensions=each)
            for n, each in enumerate(extensions)
        ]
        self.links = {}
        for one, other in itertools.permutations(self.rigs, 2):
            self.links[one, other] = one.neighbor(other.broker.context.broker_id)
            self.links[one, other].writes.clear()

    def carry(self):
        """Move bytes over the links until all is quiet."""
        while busy := [pair for pair, link in self.links.items() if link.writes]:
            for one, other in busy:
                self.links[other, one].send(self.links[one, other].writes.pop(0))
        assert not any(link.closed for link in self.links.values())
