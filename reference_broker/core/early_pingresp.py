"""Sends a PINGRESP early to a peer whose PINGREQ is stuck behind its own messages (CONN-7).

Such a peer would otherwise take the broker for dead. The packet is sent only when needed: if a
program that only writes closes its socket with unread input, TCP resets the connection, and the
program loses what it had not sent yet.
"""

from tbus.codec import wire

from .connection import Connection
from .context import Context
from .limits import KIB, MIB
from .mesh import KEEP_ALIVE_GRACE

_SECONDS = 1.5
# Bytes read in that time. Fewer show no backlog, and at a higher rate a PINGREQ arrives in time.
_MIN_BYTES, _MAX_BYTES = 1 * KIB, 1.5 * MIB


class EarlyPingresp:
    def __init__(self, context: Context) -> None:
        self._timers = context.timers
        self._pingresp = context.codec.encode(wire.Pingresp())

    def send_if_due(self, sender: Connection) -> None:
        now = self._timers.now
        if (
            sender.dialed is None
            and sender.id is not None
            and now >= sender.last_early_pingresp + _SECONDS
        ):
            sender.last_early_pingresp = now
            sender.send_control(self._pingresp)

    def note_read(self, sender: Connection, has_more: bool) -> None:
        """If every read ends inside a packet, the sender has a backlog on its way to us."""
        now = self._timers.now
        if not (sender.partial or has_more):
            sender.backed_up = None
        elif sender.backed_up is None:
            sender.backed_up = now, sender.read
        else:
            since, read_before = sender.backed_up
            size = sender.read - read_before
            if now >= since + _SECONDS and size >= _MIN_BYTES:
                sender.backed_up = now, sender.read
                is_one_packet = size < len(sender.partial)
                is_ping_due = 0 < sender.idle_timeout / KEEP_ALIVE_GRACE / 2 < now - sender.pinged
                if size < _MAX_BYTES or is_one_packet or is_ping_due:
                    self.send_if_due(sender)
