"""The broker with sessions on an injected clock, and clients that speak frames to it."""

from tbus.codec import Framer
from tbus.codec.loading import load
from tbus.codec.wire import Connect, Subscribe
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus
from tests.reference_broker.rig import Rig

FRAMES = load(retcp(tbus()))


class SessionRig(Rig):
    def __init__(self, store, *extensions, since=0.0, max_packet=16 << 20, **flags):
        """`since` is the time of day at which it starts."""
        super().__init__(
            extensions=("resilient", *extensions),
            flags={"retcp_store": store} | flags,
            max_packet=max_packet,
        )
        self._arguments = store, extensions, flags
        self._offset = since - self.now
        self.store = self.extensions[0].store
        self.links = self.extensions[0].start(lambda: None, lambda: self.now + self._offset)

    def restarted(self, after=0.0, **changed):
        """As after SIGKILL: what was not committed is gone."""
        self.store.close()
        store, extensions, flags = self._arguments
        since = self.now + self._offset + after
        return SessionRig(store, *extensions, since=since, **flags | changed)

    def session(self, name, *filters, connect=None, validity=0, is_extended=False):
        client = Client(name, validity, is_extended).link(self)
        client.send(connect or Connect(client_id=name, keep_alive=0))
        client.send(*(Subscribe(packet_id=1, topic_filter=each) for each in filters or ()))
        client.answers = client.got()
        return client

    def wait(self, seconds):
        super().wait(seconds)
        self.links.settle()


class Client:
    def __init__(self, name, validity, is_extended=False):
        self._is_extended = is_extended
        self._name, self._validity = name.ljust(16, "."), validity
        self.sent = self.received = 0

    def link(self, rig, token=""):
        self.rig, self.closed = rig, False
        self._framer = Framer(FRAMES.CODEC)
        self._link = rig.links.accepted(self, "127.0.0.1:1", rig.now)
        conn = FRAMES.Conn(
            connection_id=1, validity=self._validity, window=256, peer_name=self._name
        )
        if self._is_extended:
            conn.extended, conn.token = True, token
        if self.sent:
            conn.reconn, conn.ack_number = True, self.received
        else:
            conn.first_sequence = 1
        self.put(conn)
        self.answer = next(iter(self._framer))
        return self

    def write(self, data):
        self._framer.feed(data)

    def unsent(self):
        return 0

    def close(self):
        self.closed = True

    def put(self, frame, commit=True):
        self.rig.links.received(self._link, FRAMES.CODEC.encode(frame), self.rig.now)
        if commit:
            self.rig.links.settle()

    def send(self, *packets, commit=True):
        if packets:
            self.sent += 1
            self.last = FRAMES.Data(
                sequence=self.sent, payload=b"".join(map(self.rig.codec.encode, packets))
            )
            self.put(self.last, commit)

    def frames(self):
        return list(self._framer)

    def got(self):
        """The packets that have come. They are acknowledged."""
        self.rig.links.settle()
        packets = Framer(self.rig.codec)
        while frames := [each for each in self.frames() if isinstance(each, FRAMES.Data)]:
            for frame in frames:
                if frame.sequence == self.received + 1:
                    self.received += 1
                    packets.feed(frame.payload)
            self.put(FRAMES.Ack(ack_number=self.received))
        return list(packets)

    def payloads(self):
        return [packet.payload for packet in self.got()]

    def drop(self):
        self.rig.links.lost(self._link, "dropped", self.rig.now)
        self.rig.links.settle()
