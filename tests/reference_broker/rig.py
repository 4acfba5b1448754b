"""The core on a clock that tests move, with transports that are lists."""

from tbus.codec import Framer, codec_for
from tbus.codec.wire import Connack, Connect, Publish, Reqack, Suback, Subscribe
from tbus.reference_broker.core.broker import Broker
from tbus.reference_broker.core.log import Level, Log
from tbus.reference_broker.core.settings import Settings
from tbus.reference_broker.extensions import extension_flags, install
from tbus.reference_broker.launch import checked

OWN_ID = "127.0.0.1:5035"
MIB = 1 << 20


def message(topic="t", payload=b"", **fields):
    return Publish(topic=topic, payload=payload, **fields)


def request(packet_id=1, topic="t", **fields):
    return Publish(request=True, topic=topic, packet_id=packet_id, **fields)


def response(to, payload=b""):
    return Publish(
        response=True,
        priority=to.priority,
        packet_id=to.packet_id,
        response_destination=to.response_destination,
        payload=payload,
    )


def reqack(state, packet_id=1, **fields):
    return Reqack(packet_id=packet_id, request_state=state, **fields)


class Peer:
    """The far end of a connection. While `reading` is off, output stays in the transport."""

    def __init__(self, rig):
        self.rig = rig
        self.connection = None
        self.writes = []
        self.buffered = bytearray()
        self.reading = True
        self.paused = False
        self.closed = False
        self._framer = Framer(rig.codec, 64 * MIB)

    def write(self, data):
        self.writes.append(data)
        if self.reading:
            self._framer.feed(data)
        else:
            self.buffered += data
            self.connection.congested = True

    def unsent(self):
        return len(self.buffered)

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def close(self):
        self.closed = True

    def take(self, size):
        """Read `size` bytes of the backlog."""
        while size and self.buffered:
            piece = bytes(self.buffered[:size])
            del self.buffered[:size]
            self._framer.feed(piece)
            size -= len(piece)
            if not self.buffered:
                self.rig.broker.writable(self.connection)

    def send(self, *packets):
        data = b"".join(p if isinstance(p, bytes) else self.rig.codec.encode(p) for p in packets)
        self.rig.broker.received(self.connection, data, self.rig.now)

    def got(self):
        return list(self._framer)

    def payloads(self):
        return [packet.payload for packet in self.got()]

    def drop(self):
        self.rig.broker.lost(self.connection, "dropped", self.rig.now)


class Rig:
    def __init__(self, level=Level.INFO, broker_id=OWN_ID, extensions=(), flags=None, **settings):
        """`flags` has values for those of the extensions, by name."""
        if extensions:
            settings.setdefault("codec", codec_for(None, extensions))
        self.now = 1000.0
        self.events = []
        self.dials = []
        self.peers = []
        settings = Settings(**settings)
        self.codec = settings.codec
        log = Log(level, lambda _, event, fields: self.events.append(event))
        self.broker = Broker(broker_id, settings, log, self.dials.append)
        self.broker.context.timers.now = self.now
        defaults = {flag.name: checked(flag, flag.default) for flag in extension_flags()}
        self.extensions = install(extensions, self.broker, defaults | (flags or {}))

    def open(self):
        peer = Peer(self)
        peer.connection = self.broker.accepted(peer, "127.0.0.1:1", self.now)
        self.peers.append(peer)
        return peer

    def answer_dial(self, address):
        peer = Peer(self)
        peer.connection = self.broker.dialed(address, peer, address, self.now)
        self.peers.append(peer)
        return peer

    def connect(self, client_id, keep_alive=0, **flags):
        peer = self.open()
        peer.send(Connect(client_id=client_id, keep_alive=keep_alive, **flags))
        return peer

    def client(self, client_id=None, *filters, **fields):
        peer = self.connect(client_id or f"c{len(self.peers)}", **fields)
        [connack] = peer.got()  # its ReasonString may state the packet limit
        assert connack == Connack(reason=0, reason_string=connack.reason_string)
        for topic_filter in filters:
            peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
            assert peer.got() == [Suback(packet_id=1, reason=0)]
        return peer

    def subscriber(self, *filters):
        return self.client(None, *filters)

    def neighbor(self, broker_id="127.0.0.1:6000"):
        peer = self.connect(broker_id, broker_connect=True)
        assert [packet.reason for packet in peer.got()] == [0]
        return peer

    def stored(self, topic_filter="t"):
        """What a new subscriber gets behind its SUBACK."""
        peer = self.client()
        peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
        suback, *items = peer.got()
        assert suback == Suback(packet_id=1, reason=0)
        peer.drop()
        return items

    def limit_store(self, text):
        self.client().send(message("$memoryLimit", self.codec.encode_string(str(text))))

    def wait(self, seconds):
        """Wake the broker only when it asks."""
        end = self.now + seconds
        while (due := self.broker.next_wake()) is not None and due <= end:
            self.now = max(self.now, due)
            self.broker.wake(self.now)
        self.now = end
