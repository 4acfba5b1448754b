"""Brokers that use up the slack that MUST and SHOULD rules grant."""

import socket
from collections import Counter

from ..base import Ending, Plain, reqack
from ..catalog import variant
from ..wire import KIB, MIB, Packet, State, Type
from .queueing import MESH_TRAFFIC


@variant("CONN-6", needs_timer=True)
class SlowRelease(Plain):
    """A client's id, place and subscriptions are released 1.5 s after its connection ends."""

    def release_client(self, link, ending):
        self.later(1.5, super().release_client, link, ending)


@variant("CONN-7", needs_timer=True)
class SlowPingresp(Plain):
    """The first PINGREQ of a connection takes 3.5 s to answer, and later ones wait behind it."""

    def setup(self):
        super().setup()
        self.answer_times = {}

    def on_pingreq(self, link, packet):
        due = self.answer_times.setdefault(link, self.now() + 3.5)
        self.later(due - self.now(), super().on_pingreq, link, packet)


@variant("CONN-8", needs_timer=True)
class KeepAliveOnTheDot(Plain):
    """Ends a silent connection the moment its keep-alive has passed."""

    def allowed_silence(self, keep_alive):
        return keep_alive


@variant("CONN-8", needs_timer=True)
class KeepAliveLate(Plain):
    """Ends a silent connection after 1.5 times its keep-alive and another 0.6 s."""

    def allowed_silence(self, keep_alive):
        return keep_alive * 1.5 + 0.6 if keep_alive else None


@variant("CONN-10", needs_timer=True)
class PatientConnectTimeout(Plain):
    """Waits 9 s for CONNECT."""

    connect_timeout = 9


@variant("MSG-3")
class DropsUnderLoad(Plain):
    """Drops live messages for a subscriber that is 6 MiB behind."""

    max_backlog = 6 * MIB


@variant("MSG-3")
class SlowsPublisher(Plain):
    """Stops reading from a publisher for 20 ms whenever a subscriber of its is 1 MiB behind."""

    def deliver(self, sender, packet):
        recipients = super().deliver(sender, packet)
        if sender.transport.is_reading() and any(link.backlog > MIB for link in recipients):
            sender.transport.pause_reading()
            self.later(0.02, sender.transport.resume_reading)
        return recipients


@variant("MSG-3", needs_timer=True)
class DisconnectsSlowSubscriber(Plain):
    """Drops the socket of a congested subscriber that takes nothing for 4 s."""

    def setup(self):
        super().setup()
        self.drains = Counter()

    def on_open(self, link):
        super().on_open(link)
        # A small buffer makes a reader's progress show before it has taken 256 KiB.
        link.transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * KIB
        )

    def on_congested(self, link):
        self.later(4, self.check_progress, link, self.progress(link))

    def on_drained(self, link):
        self.drains[link] += 1

    def progress(self, link):
        return (self.drains[link], link.transport.get_write_buffer_size())

    def check_progress(self, link, before):
        drains, unsent = self.progress(link)
        if not link.is_open or link.is_neighbour or drains != before[0]:
            return
        if unsent < before[1]:
            self.on_congested(link)
        else:
            self.close(link, Ending.DROP)
            link.transport.abort()


@variant("STORE-3", needs_timer=True)
class LateExpiry(Plain):
    """Stored items expire 0.8 s late."""

    def time_to_expiry(self, item):
        return super().time_to_expiry(item) + 0.8


@variant("MESH-10")
class RedialsLostNeighbour(Plain):
    """Dials a lost neighbour that it had connected to again, up to five times, 0.5 s apart."""

    def setup(self):
        super().setup()
        self.redials = Counter()

    def release_neighbour(self, link):
        super().release_neighbour(link)
        if link.dialled_id:
            self.redial(link.dialled_id)

    def on_dial_failed(self, broker_id, error):
        super().on_dial_failed(broker_id, error)
        if self.redials[broker_id]:
            self.redial(broker_id)

    def redial(self, broker_id):
        if self.redials[broker_id] < 5:
            self.redials[broker_id] += 1
            self.later(0.5, self.dial, broker_id)


@variant("REQ-10")
class DeliveredReqackBeforeResponse(Plain):
    """The requester gets REQACK 2 just before the response."""

    def return_response(self, request, response):
        if requester := self.online(request.owner):
            self.send(requester, reqack(request.packet, State.DELIVERED))
        super().return_response(request, response)


@variant("MESH-11")
class PingBeforeNeighbourTraffic(Plain):
    """Sends a neighbour a PINGREQ just before each PUBLISH, SUBSCRIBE, MSGACK and REQACK."""

    def transmit(self, link, packet):
        if link.is_neighbour and packet.type in MESH_TRAFFIC:
            super().transmit(link, Packet(Type.PINGREQ))
        super().transmit(link, packet)
