"""Legal variants, and clients with one fault each."""

import contextlib
import os
import queue
import socket
import time

from base import Client, Failure, Slot, in_thread
from wire import Packet, State, Type

# name: (class, the rule that it breaks or varies, a case that shows its fault)
CATALOG = {"Client": (Client, None, None)}


def entry(shown_by):
    def register(client):
        rule, _, case = shown_by.partition("/")
        CATALOG[client.__name__] = client, rule, shown_by if case else None
        return client

    return register


@entry("CLI-6")
class Published(Client):
    """As §5.4.1 has it: queued PUBLISH, a 50 ms bulk window, one handler thread, no topic."""

    tells_topic = False

    def connect(self, *arguments, **keys):
        self.outbox, self.work, self.times = queue.SimpleQueue(), queue.SimpleQueue(), []
        super().connect(*arguments, **keys)
        in_thread(self.send_queued)
        in_thread(self.serve_queued)

    def publish(self, **fields):
        self.times = [*self.times[-10:], time.monotonic()]
        is_busy = len(self.times) > 10 and self.times[-1] - self.times[0] < 0.1
        self.outbox.put((Packet(Type.PUBLISH, **fields), self.bulking and is_busy))

    def send_queued(self):
        while True:
            packet, bulks = self.outbox.get()
            if bulks:
                time.sleep(0.05)
                more = [self.outbox.get()[0] for _ in range(self.outbox.qsize())]
                packet = Packet(Type.BULK, packets=(packet, *more))
            self.send(packet)

    def schedule(self, handler, request):
        self.work.put((handler, request))

    def serve_queued(self):
        while True:
            self.serve(*self.work.get())


@entry("CLI-2")
class StaysWhileBytesCome(Client):
    """Takes any bytes for a sign of life, and offers `$SYS/labels` before it subscribes."""

    def take_packets(self, data):
        if slot := self.acks.get((Type.PINGRESP, None)):
            slot.settle(Packet(Type.PINGRESP))
        return super().take_packets(data)

    def subscribe(self, topic_filter, handler):
        self.send(Packet(Type.SUBSCRIBE, packet_id=self.next_id(), topic_filter="$SYS/labels"))
        super().subscribe(topic_filter, handler)


@entry("CLI-7")
class Flushes(Client):
    def flush(self):
        number = self.next_id()
        slot = self.acks[Type.UNSUBACK, number] = Slot(60)
        self.send(Packet(Type.UNSUBSCRIBE, packet_id=number, topic_filter="$SYS/flush"))
        slot.wait()


@entry("CLI-8")
class Redials(Client):
    def connect(self, address, reconnect=False, **keys):
        self.address = address if reconnect else None
        super().connect(address, **keys)

    def listen(self):
        super().listen()
        while self.address:
            time.sleep(0.1)
            with contextlib.suppress(OSError), socket.create_connection(self.address) as call:
                call.sendall(self.encode(Packet(Type.CONNECT, keep_alive=0, client_id=self.id)))
                call.recv(1)


@entry("CLI-1/connect-comes-first")
class PingsBeforeConnect(Client):
    def ask(self, packet, *more):
        self.send(Packet(Type.PINGREQ))
        super().ask(packet, *more)


@entry("CLI-1/string-lengths")
class CountsCharacters(Client):
    def encode_string(self, text):
        return self.encode_varint(len(text)) + text.encode()


@entry("CLI-1/disconnect")
class OneByteDisconnectReason(Client):
    def disconnect(self):
        self.socket.sendall(b"\xe0\x02\x00\x00")


@entry("CLI-1/gives-up-without.suback")
class GivesUpEarly(Client):
    patience = 4


@entry("CLI-1/gives-up-without.unsuback")
class GivesUpLate(Client):
    patience = 7


@entry("CLI-1/acknowledgement-comes-byte-by-byte.connack")
class ForgetsHalfPackets(Client):
    def take_packets(self, data):
        super().take_packets(data)
        return b""


@entry("CLI-2/pings-every-half-keep-alive.4")
class PingsLate(Client):
    ping_share = 0.75


@entry("CLI-2/pings-while-it-receives")
class PingsTooOften(Client):
    ping_share = 0.25


@entry("CLI-2/closes-without-pingresp.first")
class WaitsLongForPingresp(Client):
    ping_patience = 10


@entry("CLI-2/slow-pingresp-is-enough")
class WaitsBrieflyForPingresp(Client):
    ping_patience = 3


@entry("CLI-3/priority-is-kept")
class DropsPriority(Client):
    def echoed(self, request):
        return super().echoed(request.but(priority=False))


@entry("CLI-3/any-packet-id")
class SignedPacketId(Client):
    def echoed(self, request):
        return super().echoed(request.but(packet_id=request.packet_id & 0x7FFF))


@entry("CLI-3/joined-requests")
class OmitsDestination(Client):
    def echoed(self, request):
        return super().echoed(request.but(response_destination=None))


@entry("CLI-3/cancel-during-the-handler.with-topic")
class IgnoresCancel(Client):
    def is_wanted(self, request):
        return True


@entry("CLI-3/cancel-for-another-destination")
class CancelsByIdAlone(Client):
    def key(self, packet):
        return packet.packet_id


@entry("CLI-4/default-timeout-is-sent")
class OtherDefaultTimeout(Client):
    default_timeout = 10


@entry("CLI-4/times-out.2")
class TimerIgnoresTimeout(Client):
    def own_timer(self, timeout):
        return 5


@entry("CLI-4/cancel-is-its-own-error")
class CancelLooksLikeTimeout(Client):
    def cancel(self, number):
        self.end(number, Failure("timeout"))
        super().cancel(number)


@entry("CLI-4/many-open-requests")
class OneBytePacketIds(Client):
    def next_id(self):
        return super().next_id() % 255 + 1


@entry("CLI-4/eviction-is-its-own-error")
class EvictionLooksLikeCancel(Client):
    def on_reqack(self, packet):
        if packet.request_state == State.DELETED:
            self.end(packet.packet_id, Failure("canceled"))
        super().on_reqack(packet)


@entry("CLI-5/bulk-of-many-messages")
class ReadsFirstOfBulk(Client):
    def on_bulk(self, packets):
        super().on_bulk(packets[:1])


@entry("CLI-5/reqack-2-is-ignored")
class DeliveredEndsRequest(Client):
    def on_reqack(self, packet):
        if packet.request_state == State.DELIVERED:
            self.end(packet.packet_id, Failure("evicted"))
        super().on_reqack(packet)


@entry("CLI-5/unknown-response-is-ignored")
class CrashesOnUnknownResponse(Client):
    def on_response(self, packet):
        if packet.packet_id not in self.requests:
            os.write(2, b"no such request <b>\x1b[2J\n")
            os._exit(3)
        super().on_response(packet)
