"""A correct client, in steps small enough for another to get just one of them wrong."""

import contextlib
import socket
import threading
import time

from wire import Codec, Cursor, Packet, State, Truncated, Type


class Failure(Exception):
    """Its argument is the driver's name for the error."""


class Slot:
    """Something awaited. The first outcome stands."""

    def __init__(self, seconds):
        self.deadline = time.monotonic() + seconds
        self.done = threading.Event()

    def settle(self, outcome):
        if not self.done.is_set():
            self.outcome = outcome
            self.done.set()

    def wait(self):
        if not self.done.wait(max(0, self.deadline - time.monotonic())):
            self.settle(Failure("timeout"))
        if isinstance(self.outcome, Failure):
            raise self.outcome
        return self.outcome


def in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Client(Codec):
    patience = ping_patience = default_timeout = 5
    ping_share = 0.5
    tells_topic = True

    def connect(self, address, client_id, clean_start=True, keep_alive=60, bulking=True, **_):
        self.id, self.bulking, self.last_id = client_id, bulking, 0
        self.acks, self.requests, self.handlers, self.serving = {}, {}, {}, set()
        self.writing = threading.Lock()
        self.socket = socket.create_connection(address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_thread(self.listen)
        hello = Packet(Type.CONNECT, clean_start, keep_alive=keep_alive, client_id=client_id)
        self.ask(hello, Type.CONNACK, self.patience)
        in_thread(self.ping, keep_alive * self.ping_share)

    def send(self, packet):
        with self.writing, contextlib.suppress(OSError):
            self.socket.sendall(self.encode(packet))

    def ask(self, packet, answer, seconds):
        slot = self.acks[answer, packet.packet_id] = Slot(seconds)
        self.send(packet)
        if slot.wait().reason:
            raise Failure("refused")

    def ping(self, period):
        with contextlib.suppress(Failure):
            while True:
                time.sleep(period)
                self.ask(Packet(Type.PINGREQ), Type.PINGRESP, self.ping_patience)
        self.close()

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def disconnect(self):
        self.send(Packet(Type.DISCONNECT, reason=0))
        self.close()

    def next_id(self):
        self.last_id = self.last_id % 0xFFFF + 1
        return self.last_id

    def subscribe(self, topic_filter, handler):
        packet = Packet(Type.SUBSCRIBE, packet_id=self.next_id(), topic_filter=topic_filter)
        self.ask(packet, Type.SUBACK, self.patience)
        self.handlers[topic_filter] = handler

    def unsubscribe(self, topic_filter):
        packet = Packet(Type.UNSUBSCRIBE, packet_id=self.next_id(), topic_filter=topic_filter)
        self.ask(packet, Type.UNSUBACK, self.patience)
        del self.handlers[topic_filter]

    def publish(self, **fields):
        self.send(Packet(Type.PUBLISH, **fields))

    def flush(self):
        """The published client has none."""

    def request(self, timeout=None, **fields):
        number, timeout = self.next_id(), timeout or self.default_timeout
        self.requests[number] = Slot(self.own_timer(timeout))
        self.publish(request=True, packet_id=number, timeout=timeout, **fields)
        return number

    def own_timer(self, timeout):
        return timeout

    def cancel(self, number):
        self.end(number, Failure("canceled"))
        reqack = Packet(Type.REQACK, packet_id=number, request_state=State.CANCELED)
        self.send(reqack.but(response_destination=self.id))

    def end(self, number, outcome):
        if number in self.requests:
            self.requests[number].settle(outcome)

    def listen(self):
        data = b""
        with contextlib.suppress(OSError):
            while chunk := self.socket.recv(1 << 20):
                data = self.take_packets(data + chunk)

    def take_packets(self, data):
        cursor = Cursor(data)
        while True:
            start = cursor.position
            try:
                packet = self.read_packet(cursor)
            except Truncated:
                return data[start:]
            self.receive(packet)

    def receive(self, packet):
        if packet.type is Type.BULK:
            self.on_bulk(packet.packets)
        elif packet.type is Type.REQACK:
            self.on_reqack(packet)
        elif packet.response:
            self.on_response(packet)
        elif packet.type is Type.PUBLISH:
            self.on_publish(packet)
        elif slot := self.acks.get((packet.type, packet.packet_id)):
            slot.settle(packet)

    def on_bulk(self, packets):
        for packet in packets:
            self.receive(packet)

    def on_response(self, packet):
        self.end(packet.packet_id, packet.payload)

    def on_reqack(self, packet):
        if packet.request_state == State.CANCELED:
            self.serving.discard(self.key(packet))
        elif packet.request_state == State.DELETED:
            self.end(packet.packet_id, Failure("evicted"))

    def key(self, packet):
        return packet.packet_id, packet.response_destination

    def on_publish(self, packet):
        for name, handler in list(self.handlers.items()):
            if packet.topic == name or (name.endswith("#") and packet.topic.startswith(name[:-1])):
                if packet.request:
                    self.serving.add(self.key(packet))
                    self.schedule(handler, packet)
                else:
                    handler(packet)

    def schedule(self, handler, request):
        in_thread(self.serve, handler, request)

    def serve(self, handler, request):
        payload = handler(request)
        if self.is_wanted(request):
            self.publish(response=True, payload=payload, **self.echoed(request))

    def is_wanted(self, request):
        return self.key(request) in self.serving

    def echoed(self, request):
        names = "packet_id", "response_destination", "priority"
        return {name: getattr(request, name) for name in names}
