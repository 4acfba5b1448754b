"""Other answers to the FREE choices about queues and BULK."""

from collections import deque

from ..base import Plain, Urgency
from ..catalog import variant
from ..wire import MIB, Packet, Type

BULK_FIRST_BYTE = bytes([Type.BULK << 4])
MAX_BULK_BODY = 1 * MIB
MESH_TRAFFIC = (Type.PUBLISH, Type.SUBSCRIBE, Type.MSGACK, Type.REQACK)  # MESH-9


@variant("MSG-8")
class NoOvertaking(Plain):
    """Priority traffic waits in line with the rest."""

    def urgency(self, packet):
        return Urgency.NORMAL


class QueuesPublish(Plain):
    """A worker handles PUBLISH packets a little later, while all others are handled at once."""

    queue_latency = 0.02

    def setup(self):
        super().setup()
        self.publish_queue = []

    def process_publish(self, link, packet):
        if not self.publish_queue:
            self.later(self.queue_latency, self.drain_publish_queue)
        self.publish_queue.append((link, packet))

    def drain_publish_queue(self):
        queued, self.publish_queue = self.publish_queue, []
        for link, packet in self.in_processing_order(queued):
            super().process_publish(link, packet)

    def in_processing_order(self, queued):
        return sorted(queued, key=lambda entry: not entry[1].priority)


@variant("MSG-8")
class PublishHandledLate(QueuesPublish):
    """A client's PUBLISH waits up to 100 ms, behind its later packets and priority traffic."""

    queue_latency = 0.1

    def process_publish(self, link, packet):
        if link.is_neighbour:
            super(QueuesPublish, self).process_publish(link, packet)
        else:
            super().process_publish(link, packet)


class Bulks(Plain):
    """Gathers the packets that should_bulk() picks, for one window, into a BULK."""

    bulk_window = 0.05

    def setup(self):
        super().setup()
        self.gathered = {}

    def should_bulk(self, link, packet):
        return False

    def transmit(self, link, packet):
        if not self.should_bulk(link, packet) or len(packet.payload) > MAX_BULK_BODY:
            self.flush(link)
            super().transmit(link, packet)
            return
        if link not in self.gathered:
            self.gathered[link] = (bytearray(), self.later(self.bulk_window, self.flush, link))
        body, _ = self.gathered[link]
        body += self.encode(packet)
        if len(body) > MAX_BULK_BODY:
            self.flush(link)

    def flush(self, link):
        if link in self.gathered:
            body, timer = self.gathered.pop(link)
            timer.cancel()
            link.write(BULK_FIRST_BYTE + self.encode_varint(len(body)) + body, Urgency.CONTROL)

    def hang_up(self, link, ending):
        self.flush(link)
        super().hang_up(link, ending)


@variant("MSG-8")
class BulksPublishToClients(Bulks):
    """Sends PUBLISH packets to clients in BULKs, with a 10 ms window."""

    bulk_window = 0.01

    def should_bulk(self, link, packet):
        is_wanted = packet.type is Type.PUBLISH and not link.is_neighbour
        return is_wanted or super().should_bulk(link, packet)


@variant("MSG-8")
class BulksRepliesToClients(Bulks):
    """Sends clients everything but CONNACK and DISCONNECT in BULKs, with a 2 ms window."""

    bulk_window = 0.002

    def should_bulk(self, link, packet):
        is_bare = packet.type in (Type.CONNECT, Type.CONNACK, Type.DISCONNECT)
        return not (is_bare or link.is_neighbour)


@variant("MESH-11")
class AlwaysBulksToNeighbours(Bulks):
    """Sends even a lone packet to a neighbour in a BULK, after a 50 ms window."""

    def should_bulk(self, link, packet):
        is_wanted = link.is_neighbour and packet.type in MESH_TRAFFIC
        return is_wanted or super().should_bulk(link, packet)


@variant("MESH-11")
class BulksBurstsToNeighbours(Bulks):
    """Opens a 50 ms window towards a neighbour once the last 10 gaps average under 10 ms."""

    gap_count = 10
    gap_threshold = 0.01

    def setup(self):
        super().setup()
        self.send_times = {}

    def should_bulk(self, link, packet):
        if not (link.is_neighbour and packet.type in MESH_TRAFFIC):
            return False
        times = self.send_times.setdefault(link, deque(maxlen=self.gap_count + 1))
        times.append(self.now())
        mean_gap = (times[-1] - times[0]) / self.gap_count
        is_burst = len(times) == times.maxlen and mean_gap < self.gap_threshold
        return is_burst or link in self.gathered


@variant("MSG-8")
class EmptyBulkFirst(Plain):
    """Sends an empty BULK just before every packet after the handshake."""

    def transmit(self, link, packet):
        if packet.type not in (Type.CONNECT, Type.CONNACK):
            link.write(self.encode(Packet(Type.BULK)), self.urgency(packet))
        super().transmit(link, packet)
