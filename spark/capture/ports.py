"""Choosing the ports of servers, from the scores that a protocol's detector gives to segments."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from ..common.arrays import Mask
from .tcp import Segments

_CONVINCING = 3  # a score that chance does not reach
_SEGMENTS_A_POINT = 1 << 14  # at most; a packet of 16 MiB takes fewer


@dataclass
class PortScores:
    """The evidence that a protocol is in use. By pair of ports, as lower << 16 | higher."""

    direct: Counter[int] = field(default_factory=Counter)
    carried: Counter[int] = field(default_factory=Counter)  # inside another protocol
    # Above 0 if the server has the lower port.
    roles: Counter[int] = field(default_factory=Counter)
    protocols: set[tuple[int, str]] = field(default_factory=set)  # others, by either port

    def merge(self, other: "PortScores") -> None:
        for name, mine in vars(self).items():
            mine.update(getattr(other, name))

    def server_ports(
        self, segments: Counter[int], listening: set[int], expected: frozenset[int]
    ) -> tuple[frozenset[int], frozenset[int]]:
        """The ports with the protocol, and those with its carrier. `segments` are by pair too."""
        totals = self.direct + self.carried
        peers = Counter(port for pair in totals for port in divmod(pair, 1 << 16))
        direct, carried, seen = Counter[int](), Counter[int](), Counter[int]()
        for pair in totals:
            lower, higher = divmod(pair, 1 << 16)
            *_, port = max(
                (port in expected, role, port in listening, peers[port], port == lower, port)
                for port, role in ((lower, self.roles[pair]), (higher, -self.roles[pair]))
            )
            direct[port] += self.direct[pair]
            carried[port] += self.carried[pair]
            seen[port] += segments[pair]
        found = {
            port
            for port, count in seen.items()
            if direct[port] + carried[port] >= max(_CONVINCING, count / _SEGMENTS_A_POINT)
        }
        carriers = frozenset(port for port in found if carried[port] > direct[port])
        return frozenset(found - carriers), carriers


class Detector(Protocol):
    @property
    def carrier_ports(self) -> frozenset[int]:
        """A session on these may span connections, so all connections to one share a bucket."""

    def look(self, segments: Segments, is_ours: Mask, scores: PortScores) -> None:
        """Adds to `scores`. `is_ours` tells which directions to look at."""
