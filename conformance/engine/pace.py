"""How fast the server works. A slow server gets less to do, and time for what it was given."""

import time
from dataclasses import dataclass

DEPTH_SECONDS = 1.5
# At this pace the guaranteed burst takes two of the three seconds that a reply may take.
_SLOW_SECONDS_A_PACKET = 0.001
_HIGH_LATENCY_SECONDS = 0.005
_MOST_MISSED_GOALS = 2
_LONGEST_BACKLOG = 60


@dataclass
class Pace:
    message_seconds: float = 0  # that a message keeps the server busy
    control_seconds: float = 0  # that any other packet does
    latency: float = 0  # from sending a message to its delivery, with the network
    missed_goals: int = 0  # how many of the longest repetitions it has been too slow for
    _busy_until: float = 0

    @property
    def packet_seconds(self) -> float:
        return max(self.message_seconds, self.control_seconds)

    @property
    def is_slow(self) -> bool:
        return self.packet_seconds > _SLOW_SECONDS_A_PACKET

    @property
    def is_slow_or_distant(self) -> bool:
        """Whether many items would take long, because of its speed or of the network."""
        return self.is_slow or self.latency > _HIGH_LATENCY_SECONDS

    def depth(self, full: int, reduced: int) -> int:
        """The size of an expensive case: `full`, unless the server was too slow for others."""
        return reduced if self.missed_goals >= _MOST_MISSED_GOALS else full

    @property
    def backlog(self) -> float:
        """For how many seconds the packets sent so far will keep it busy."""
        return max(0, self._busy_until - time.monotonic())

    def add_to_backlog(self, *, is_message: bool) -> None:
        if self.is_slow:
            seconds = self.message_seconds if is_message else self.control_seconds
            self._busy_until = time.monotonic() + min(self.backlog + seconds, _LONGEST_BACKLOG)

    def affordable(self, packets: int, seconds: float) -> int:
        """As many of `packets` as it handles in that time, and at least one."""
        if not self.is_slow:
            return packets
        return max(1, min(packets, int(seconds / self.packet_seconds)))
