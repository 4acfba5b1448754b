"""The hook by which an extension gives a PUBLISH to only some of its subscribers."""

from collections.abc import Collection

from tbus.codec import wire

from .connection import Connection


class Plan:
    """Who gets one PUBLISH, and which bytes each of them is sent."""

    clients: tuple[Connection, ...] = ()
    neighbors: tuple[Connection, ...] = ()  # for a request; a message goes to all neighbours
    is_repeat: bool = False  # it has passed this broker before

    def frame_for(self, target: Connection, frame: bytes) -> bytes:
        """What is sent to a client or a neighbour in place of the PUBLISH `frame`."""
        return frame


class Planner:
    """The default: every subscriber gets every PUBLISH. An extension may replace it."""

    def plan(
        self, sender: Connection | None, packet: wire.Publish, subscribers: tuple[Connection, ...]
    ) -> Plan | None:
        """None if `subscribers` get it unchanged. A request that is retried has no `sender`."""
        return None

    def prefix_for(self, neighbor: Connection, packet: wire.Publish, *, is_repeat: bool) -> bytes:
        """What goes just before a PUBLISH that is sent to a neighbour without a plan."""
        return b""

    def set_away(self, client: Connection, is_away: bool) -> None:
        """Whether a client counts as connected but cannot be reached, like a session's."""

    def take_back(self, filters: Collection[str], packet: wire.Publish) -> None:
        """A client with these `filters` has gone, and this message never reached it."""
