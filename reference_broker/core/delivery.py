"""The hook by which an extension gives a PUBLISH to some of those who could take it."""

from collections.abc import Collection

from tbus.codec import wire

from .connection import Connection


class Plan:
    """Who takes one PUBLISH, and what each of them is sent."""

    clients: tuple[Connection, ...] = ()
    neighbors: tuple[Connection, ...] = ()  # that a request goes to as well; a message goes to all
    is_repeat: bool = False  # it has passed this broker before

    def frame_for(self, target: Connection, frame: bytes) -> bytes:
        """What is sent to a client or a neighbour in place of the PUBLISH `frame`."""
        return frame


class Planner:
    """Without an extension's, every subscriber takes everything."""

    def plan(
        self, sender: Connection | None, packet: wire.Publish, subscribers: tuple[Connection, ...]
    ) -> Plan | None:
        """None if `subscribers` take it as it is. A request that starts anew has no `sender`."""
        return None

    def prefix(self, neighbor: Connection, packet: wire.Publish, *, is_repeat: bool) -> bytes:
        """What goes just before a PUBLISH that is sent to a neighbour without a plan."""
        return b""

    def set_away(self, client: Connection, is_away: bool) -> None:
        """The client stays connected, but for now nothing reaches it; or that has ended."""

    def take_back(self, filters: Collection[str], packet: wire.Publish) -> None:
        """A message, as it was sent, never reached a client that held `filters` and is gone."""
