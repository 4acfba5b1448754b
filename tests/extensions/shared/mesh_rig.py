"""Several cores, each linked to all others."""

import itertools

from tests.reference_broker.rig import Rig


class Mesh:
    def __init__(self, *extensions, **settings):
        self.rigs = [
            Rig(broker_id=f"127.0.0.1:{6000 + n}", extensions=each, **settings)
            for n, each in enumerate(extensions)
        ]
        self.links = {}
        for one, other in itertools.combinations(self.rigs, 2):
            self.link(one, other)
        self.carry()

    def link(self, one, other):
        """`one` dials `other`. Nothing has crossed yet."""
        address = other.broker.context.broker_id
        one.broker.join(address, one.now)
        self.links[one, other], self.links[other, one] = one.answer_dial(address), other.open()

    def cut(self, one, other):
        """What is on its way is lost."""
        for pair in ((one, other), (other, one)):
            self.links.pop(pair).drop()

    def pass_on(self, one, other):
        """Move the next write of `one` to `other`."""
        self.links[other, one].send(self.links[one, other].writes.pop(0))

    def busy(self):
        return [pair for pair, link in self.links.items() if link.writes]

    def carry(self):
        """Move bytes over the links until all is quiet."""
        while busy := self.busy():
            for pair in busy:
                self.pass_on(*pair)
        assert not any(link.closed for link in self.links.values())
