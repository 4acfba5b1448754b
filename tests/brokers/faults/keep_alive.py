"""Faults against the CONN rules on pings and timers."""

from ..base import Ending, Plain
from ..catalog import fault, subtle
from ..wire import Type


@fault("CONN-7", needs_timer=True)
class PingUnanswered(Plain):
    """Never answers PINGREQ."""

    def on_pingreq(self, link, packet):
        pass


@subtle("CONN-7", needs_timer=True)
class NeighbourPingUnanswered(Plain):
    """Does not answer a neighbour's PINGREQ."""

    def on_pingreq(self, link, packet):
        if not link.is_neighbour:
            super().on_pingreq(link, packet)


@fault("CONN-8", needs_timer=True)
class KeepAliveIgnored(Plain):
    """Never ends a silent connection."""

    def allowed_silence(self, keep_alive):
        return None


@fault("CONN-8", needs_timer=True)
class KeepAliveEarly(Plain):
    """Ends a silent connection after 60% of its keep-alive."""

    def allowed_silence(self, keep_alive):
        return keep_alive * 0.6


@fault("CONN-8", needs_timer=True)
class KeepAliveTooLate(Plain):
    """Ends a silent connection a second after the tolerance has run out."""

    def allowed_silence(self, keep_alive):
        return keep_alive * 1.5 + 2 if keep_alive else None


@fault("CONN-8", needs_timer=True)
class KeepAliveClosesSilently(Plain):
    """Closes a silent connection on time, but without DISCONNECT 141."""

    def on_silence(self, link):
        self.close(link, Ending.TIMEOUT)


@subtle("CONN-8", needs_timer=True)
class StaleKeepAliveTimer(Plain):
    """The timer of an ended connection runs on and ends the next one with that id."""

    def close(self, link, ending):
        if link.is_connected:
            link.timer = None
        super().close(link, ending)

    def on_silence(self, link):
        super().on_silence(self.online(link.client_id) or link)


@fault("CONN-9", needs_timer=True)
class OnlyPingsKeepAlive(Plain):
    """Only PINGREQ restarts the keep-alive."""

    def on_activity(self, link, packet):
        if packet.type is Type.PINGREQ:
            super().on_activity(link, packet)


@fault("CONN-9", needs_timer=True)
class DeliveriesKeepAlive(Plain):
    """A PUBLISH sent to a client restarts its keep-alive."""

    def transmit(self, link, packet):
        super().transmit(link, packet)
        if packet.type is Type.PUBLISH:
            self.restart_keep_alive(link)


@subtle("CONN-9", needs_timer=True)
class BulkDoesNotKeepAlive(Plain):
    """A BULK does not restart the keep-alive."""

    def on_activity(self, link, packet):
        if packet.type is not Type.BULK:
            super().on_activity(link, packet)


@fault("CONN-10", needs_timer=True)
class NoConnectTimeout(Plain):
    """Waits for CONNECT for ever."""

    def on_connect_timeout(self, link):
        pass


@subtle("CONN-10", needs_timer=True)
class FirstByteStopsConnectTimeout(Plain):
    """Waits for ever for a CONNECT that has begun."""

    def on_connect_timeout(self, link):
        if not link.inbox:
            super().on_connect_timeout(link)


@fault("CONN-11", needs_timer=True)
class KeepAliveZeroIsOne(Plain):
    """Treats keep-alive 0 as 1 s."""

    def allowed_silence(self, keep_alive):
        return super().allowed_silence(keep_alive or 1)
