"""A small MQTT 3.1.1 broker with switches, which shares no code with the toolkit.

Without a switch it is correct. `switches.py` lists the faults and the legal choices. As a
program, it takes a port and then the switches.
"""

import asyncio
import contextlib
import itertools
import os
import re
import sys
import unicodedata
from dataclasses import dataclass, field, replace

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(1, 8)
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(8, 15)
ANSWERS = {4: "puback", 5: "pubrec", 6: "pubrel", 7: "pubcomp", 9: "suback", 11: "unsuback"}


class Violation(Exception):
    """The switch `allows-` and this name makes the broker overlook it."""


class Refusal(Exception):
    pass


def check(holds, name):
    if not holds:
        raise Violation(name)


def later(seconds, action, *arguments):
    return asyncio.get_running_loop().call_later(seconds, action, *arguments)


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    qos: int
    retain: bool = False
    dup: bool = False
    packet_id: int = 0
    sender: str = ""


@dataclass
class Session:
    client_id: str
    is_clean: bool
    connection: "Connection | None" = None
    will: Message | None = None
    subscriptions: list = field(default_factory=list)  # (filter, QoS)
    queue: list = field(default_factory=list)
    in_flight: dict = field(default_factory=dict)
    released: set = field(default_factory=set)  # of those in flight
    received: dict = field(default_factory=dict)  # of QoS 2, until their PUBREL
    finished: set = field(default_factory=set)
    last_id: int = 0


class Body:
    def __init__(self, data, on):
        self.data, self.on = data, on

    def take(self, count):
        check(count <= len(self.data), "truncation")
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def number(self, size=2):
        return int.from_bytes(self.take(size))

    def packet_id(self):
        check(number := self.number(), "id-0")
        return number

    def binary(self):
        return self.take(self.number())

    def text(self):
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise Violation("bad-utf-8") from None
        check("\0" not in text, "null")
        return text.replace("\ufeff", "") if self.on("strips-bom") else text

    def end(self):
        check(not self.data, "leftovers")


class Broker:
    def __init__(self, *switches):
        self.on = set(switches).__contains__
        self.sessions, self.retained, self.connections = {}, {}, set()
        self.numbers = itertools.count()

    @contextlib.asynccontextmanager
    async def serving(self, port=0):
        """Gives its port."""
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: Connection(self), "127.0.0.1", port) as server:
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                await asyncio.sleep(0.05)  # for the last packets
                for connection in [*self.connections]:
                    connection.transport.abort()

    def matches(self, topic_filter, topic):
        on = self.on
        if on("normalizes"):
            topic_filter, topic = (
                re.sub("[/.]+", "/", unicodedata.normalize("NFC", it).lower().rstrip("/ "))
                .replace("%61", "a")
                .replace("*", "a")
                for it in (topic_filter, topic)
            )
        if topic[0] == "$" and topic_filter[0] in "+#" and not on("wildcards-match-dollar"):
            return False
        if on("wildcards-are-letters") or (on("no-plus-first") and topic_filter[0] == "+"):
            return topic_filter == topic
        level = "[^/]*" if not on("plus-is-one-letter") else "[^/]"
        level = ".*" if on("plus-spans-levels") else level
        rest = "/[^/]+" if on("hash-is-one-level") else "(/.*)?"
        pattern = re.escape(topic_filter).replace(r"\+", level).replace(r"/\#", rest)
        pattern = pattern.replace(r"\#", ".*") + ".*" * on("matches-prefixes")
        return re.fullmatch(pattern, topic, re.DOTALL)

    def publish(self, message):
        on, topic = self.on, message.topic
        if message.retain:
            self.retain(message)
        elif on("any-message-replaces-retained") and topic in self.retained:
            self.retained[topic] = message
        if not message.payload and on("drops-empty-messages"):
            return
        message = replace(message, retain=message.retain and on("passes-retain-on"))
        for session in [*self.sessions.values()]:
            granted = [qos for it, qos in session.subscriptions if self.matches(it, topic)]
            if not granted or (on("no-echo") and session.client_id == message.sender):
                continue
            if not (on("copy-for-each-filter") or on("adds-subscriptions")):
                granted = [min(granted) if on("lowest-qos-of-overlap") else max(granted)]
            for qos in sorted(granted):
                self.enqueue(session, message, qos)

    def retain(self, message):
        on, topic = self.on, message.topic
        if on("never-retains") or (on("ignores-retain-at-qos-0") and not message.qos):
            return
        if on("discards-retained-qos-0") and not message.qos:
            self.retained.pop(topic, None)
        elif message.payload or on("retains-empty-messages"):
            if not (on("keeps-first-retained") and topic in self.retained):
                self.retained[topic] = message
        elif not on("never-removes-retained"):
            self.retained.pop(topic, None)

    def enqueue(self, session, message, granted):
        on = self.on
        qos = granted if on("uses-granted-qos") else min(message.qos, granted)
        qos = max(qos, 1) if on("never-qos-0") else 0 if on("always-qos-0") else qos
        copies = 2 if on("duplicates-qos-1") and message.qos and qos == 1 else 1
        is_dropped = on("no-offline-queue") or on(f"no-offline-queue-at-qos-{qos}")
        if session.connection or (qos and not is_dropped):
            session.queue += [replace(message, qos=qos)] * copies
        if session.connection:
            session.connection.flush()


class Connection(asyncio.Protocol):
    def __init__(self, broker):
        self.broker, self.on = broker, broker.on
        self.buffer, self.session, self.will, self.timer = b"", None, None, None
        self.keep_alive = self.pings = 0
        self.is_over = False

    def connection_made(self, transport):
        self.transport = transport
        self.broker.connections.add(self)

    def connection_lost(self, error):
        self.broker.connections.discard(self)
        self.end("reset" if error else "close")

    def end(self, how):
        if self.is_over:
            return
        on, session, self.is_over = self.on, self.session, True
        if self.timer:
            self.timer.cancel()
        if on("closes-late"):
            later(0.4, self.transport.close)
        elif not (how == "disconnect" and on("leaves-closing-to-clients")):
            self.transport.close()
        if session and session.connection is self:
            session.connection = None
            is_lost = on("forgets-lost-sessions") and how != "disconnect"
            is_over = session.is_clean and not on("stores-clean-sessions")
            if is_over or is_lost or on("forgets-sessions"):
                self.discard(session)
        is_due = how != "disconnect" or on("will-after-disconnect")
        if self.will and is_due and not on(f"no-will-after-{how}"):
            self.broker.publish(self.will)

    def discard(self, session):
        self.broker.sessions.pop(session.client_id, None)
        if self.on("retained-end-with-session"):
            for topic, message in [*self.broker.retained.items()]:
                if message.sender == session.client_id:
                    del self.broker.retained[topic]

    def send(self, kind, body=b"", flags=0):
        length, size = b"", len(body)
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        if not self.transport.is_closing():
            self.transport.write(bytes([kind << 4 | flags]) + length + bytes([size]) + body)

    def acknowledge(self, kind, packet_id, body=b""):
        if self.on(f"one-byte-id-in-{ANSWERS[kind]}"):
            packet_id &= 0xFF
        flags = 2 * (kind == PUBREL and not self.on("pubrel-without-flag"))
        if not self.on(f"no-{ANSWERS[kind]}"):
            self.send(kind, packet_id.to_bytes(2) + body, flags)

    # Reading

    def data_received(self, data):
        self.buffer = data if self.on("no-reassembly") else self.buffer + data
        while not self.is_over and (head := re.match(rb"(?s).[\x80-\xff]*[\0-\x7f]", self.buffer)):
            size = sum((byte & 127) << 7 * at for at, byte in enumerate(head[0][1:]))
            if len(self.buffer) < (end := head.end() + size):
                return
            body, self.buffer = self.buffer[head.end() : end], self.buffer[end:]
            self.handle(head[0], Body(body, self.on))
            if self.on("one-publish-a-read") and head[0][0] >> 4 == PUBLISH:
                self.buffer = b""

    def handle(self, header, body):
        on, (kind, flags) = self.on, divmod(header[0], 16)
        if not on("timer-never-restarts"):
            self.restart_timer()
        try:
            check(len(header) <= 5, "long-lengths")
            check(kind in HANDLERS, "any-type")
            check(kind == PUBLISH or flags == 2 * (kind in (6, 8, 10)), "any-flags")
            check(self.session or kind == CONNECT, "early-packets")
            check(not self.session or kind != CONNECT, "second-connect")
            HANDLERS[kind](self, body, flags)
        except Violation as violation:
            if on(f"dies-of-{violation}"):
                os._exit(3)
            is_first = kind == CONNECT and not self.session
            if not on(f"allows-{violation}"):
                if is_first and on("connack-before-any-close"):
                    self.send(CONNACK, b"\0\5")
                self.end("violation")
            elif is_first:
                self.accept(f"overlooked {next(self.broker.numbers)}", True)
        except Refusal as refusal:
            code = 6 if on("refuses-with-6") else refusal.args[0]
            self.send(CONNACK, bytes([on("present-in-refusal"), code]))
            if on("serves-after-refusal"):
                self.session = Session("refused", True)
            else:
                self.end("refusal")

    def restart_timer(self):
        if self.timer:
            self.timer.cancel()
        if self.keep_alive and not self.on("no-keep-alive"):
            self.timer = later(1.5 * self.keep_alive, self.end, "timeout")

    # Connecting

    def connect(self, body, _):
        on = self.on
        check(body.text() == "MQTT", "any-name")
        if body.number(1) != 4 and not on("allows-any-level"):
            raise Refusal(1)
        flags, keep_alive = body.number(1), body.number()
        is_clean, will_qos = bool(flags & 2), flags >> 3 & 3
        check(not flags & 1, "reserved-flag")
        check(will_qos < 3 and (flags & 4 or not flags & 0x38), "any-will-flags")
        check(flags & 0xC0 != 0x40, "password-alone")
        client_id, will = body.text(), None
        if flags & 4:
            retain = on("retains-every-will") or (flags & 0x20 and not on("retains-no-will"))
            qos = (will_qos + 1) % 3 if on("wrong-will-qos") else will_qos
            will = Message(body.text(), body.binary(), qos, bool(retain))
        if flags & 0x80:
            body.text()
        password = body.binary() if flags & 0x40 else None
        body.end()
        if will and password and on("password-as-will"):
            will = replace(will, payload=password)
        client_id = self.checked_id(client_id, is_clean)
        self.will, self.keep_alive = will, keep_alive
        self.restart_timer()
        self.accept(client_id, is_clean)

    def checked_id(self, client_id, is_clean):
        on = self.on
        is_plain = re.fullmatch("[0-9a-zA-Z]{1,23}", client_id)
        check(is_plain or not on("closes-on-other-ids"), "")
        if (
            (not is_plain and on("only-plain-ids"))
            or (not 1 < len(client_id) < 23 and on("ids-of-2-to-22"))
            or not (client_id or is_clean or on("stores-empty-id"))
        ):
            raise Refusal(2)
        if on("ids-of-22"):
            return client_id[:22]
        return client_id or ("" if on("one-empty-id") else f"made up {next(self.broker.numbers)}")

    def accept(self, client_id, is_clean):
        on, sessions = self.on, self.broker.sessions
        resumes = not is_clean or on("ignores-clean-session")
        if (old := sessions.get(client_id)) and old.connection:
            resumes ^= on("takeover-inverts-clean-session")
            if not on("no-takeover"):
                old.connection.end("takeover")
        old = sessions.get(client_id)
        if old and not resumes:
            self.discard(old)
        self.session = session = sessions.setdefault(client_id, Session(client_id, is_clean))
        is_present = session is old or (old and on("present-despite-clean-session"))
        is_present = (is_present or (on("always-present") and resumes)) and not on("never-present")
        session.connection, session.is_clean = self, is_clean
        if on("will-stays-in-session"):
            self.will = session.will = self.will or session.will
        connack = bytes([bool(is_present) + 2 * on("reserved-bit-in-connack"), 0])
        if on("single-message-before-connack") and len(session.queue) == 1:
            self.flush()
        if on("late-connack") and is_clean:
            later(0.02, self.send, CONNACK, connack)
        else:
            self.send(CONNACK, connack)
        if on("retained-for-every-newcomer"):
            self.send_retained("#", 0)
        self.resume()

    def resume(self):
        on, session = self.on, self.session
        if on("forgets-received"):
            session.received.clear()
        if on("reuses-ids-after-resuming"):
            session.last_id = 0
            session.in_flight.clear()
        if on("reverses-stored"):
            session.queue.reverse()
        for packet_id in [*session.in_flight][:: -1 if on("reverses-stored") else 1]:
            if not on(f"no-resend-at-qos-{session.in_flight[packet_id].qos}"):
                self.resend(packet_id)
        self.flush()

    def resend(self, packet_id):
        on, session = self.on, self.session
        if self.is_over or packet_id not in session.in_flight:
            return
        if packet_id in session.released and not on("resends-released"):
            self.acknowledge(PUBREL, packet_id + on("resends-with-other-id"))
        else:
            message = replace(session.in_flight[packet_id], dup=not on("resends-without-dup"))
            self.send_message(message, packet_id + on("resends-with-other-id"))

    # Messages to the client

    def flush(self):
        on, session = self.on, self.session
        while session.queue and not (on("one-in-flight") and session.in_flight):
            message, packet_id = session.queue.pop(0), 0
            if message.qos:
                session.last_id += 1
                packet_id = message.packet_id if on("keeps-publishers-id") else session.last_id
                session.in_flight[packet_id] = message
                if on("resends-while-connected"):
                    later(0.05, self.resend, packet_id)
            dup = (message.dup and on("passes-dup-on")) or (message.qos and on("always-dup"))
            self.send_message(replace(message, dup=bool(dup)), packet_id)
            if message.qos == 2 and on("pubrel-at-once"):
                self.acknowledge(PUBREL, packet_id)

    def send_message(self, message, packet_id):
        on, payload = self.on, message.payload
        topic = message.topic.encode("ascii" if on("ascii-topics") else "utf-8", "replace")
        has_id = message.qos or on("id-at-qos-0")
        payload = payload.upper() if on("alters-payloads") else payload
        payload = payload.partition(b"\0")[0] if on("payload-ends-at-null") else payload
        body = len(topic).to_bytes(2) + topic + packet_id.to_bytes(2) * bool(has_id) + payload
        self.send(PUBLISH, body, message.dup << 3 | message.qos << 1 | message.retain)

    def completed(self, body, _):
        """A PUBACK or a PUBCOMP."""
        self.session.in_flight.pop(packet_id := body.packet_id(), None)
        self.session.released.discard(packet_id)
        if self.on("puback-for-all"):
            self.session.in_flight.clear()
        self.flush()

    def pubrec(self, body, _):
        if (packet_id := body.packet_id()) in self.session.in_flight:
            self.session.released.add(packet_id)
            if self.on("first-pubrel-late") and packet_id == 1:
                later(0.05, self.acknowledge, PUBREL, packet_id)
            else:
                self.acknowledge(PUBREL, packet_id + self.on("pubrel-with-other-id"))

    # Messages from the client

    def publish(self, body, flags):
        on, session = self.on, self.session
        dup, qos, retain = bool(flags & 8), flags >> 1 & 3, bool(flags & 1)
        check(qos < 3, "qos-3")
        check(qos or not dup, "dup-at-qos-0")
        check(topic := body.text(), "empty-topic")
        check(not re.search("[+#]", topic), "wildcards-in-topics")
        check(topic[0] != "$" or not on("closes-on-dollar"), "")
        packet_id = body.packet_id() if qos else 0
        message = Message(topic, body.data, qos, retain, dup, packet_id, session.client_id)
        if topic.startswith("$SYS/") and on("ignores-sys"):
            return
        if on("extra-puback"):
            self.acknowledge(PUBACK, packet_id or 1)
        is_old = on("never-frees-ids") and packet_id in session.finished
        if qos == 2:
            is_new = packet_id not in session.received or on("delivers-repeats")
            if is_new and not is_old and on("delivers-before-pubrel"):
                self.forward(message)
            session.received.setdefault(packet_id, None if is_old else message)
        elif not is_old:
            self.forward(message)
        if qos:
            session.finished.add(packet_id)
            self.acknowledge(PUBACK if qos == 1 else PUBREC, packet_id)

    def forward(self, message):
        if self.on("delays-some-messages") and message.payload.endswith(b"7"):
            later(0.05, self.broker.publish, message)
        elif self.on("forwards-late"):
            later(0.03, self.broker.publish, message)
        else:
            self.broker.publish(message)

    def pubrel(self, body, _):
        is_known = (packet_id := body.packet_id()) in self.session.received
        message = self.session.received.pop(packet_id, None)
        if message and not self.on("delivers-before-pubrel"):
            self.forward(message)
        if is_known or not self.on("pubcomp-only-once"):
            self.acknowledge(PUBCOMP, packet_id)

    # Subscriptions

    def subscribe(self, body, _):
        on, packet_id, wanted = self.on, body.packet_id(), []
        while body.data:
            wanted.append((body.text(), body.number(1)))
        check(wanted, "no-filters")
        check(all(qos < 3 for _, qos in wanted), "any-requested-qos")
        filters = {it for it, _ in self.session.subscriptions}
        codes = [self.grant(*each) for each in wanted]
        groups = [[it] for it in codes] if on("suback-for-each-filter") else [codes]
        answers = [bytes(it[:: -1 if on("reverses-codes") else 1]) for it in groups]
        for answer in () if on("retained-before-suback") else answers:
            self.acknowledge(SUBACK, packet_id, answer)
        for (topic_filter, _), code in zip(wanted, codes, strict=True):
            if code < 3 and not (on("no-retained-again") and topic_filter in filters):
                self.send_retained(topic_filter, code)
        for answer in answers if on("retained-before-suback") else ():
            self.acknowledge(SUBACK, packet_id, answer)

    def grant(self, topic_filter, qos):
        on, subscriptions = self.on, self.session.subscriptions
        is_valid = topic_filter and re.fullmatch(r"((\+|[^+#/]*)/)*(\+|#|[^+#/]*)", topic_filter)
        if not is_valid and not on("grants-any-filter"):
            check(on("fails-invalid-filters"), "")
            return 0x80
        if on("no-wildcards") and re.search("[+#]", topic_filter):
            return 0x80
        if on("code-135-for-sys") and topic_filter.startswith("$SYS"):
            return 135
        qos = min(qos, 0 if on("grants-qos-0") else 1 if on("grants-qos-1") else 2)
        qos = 2 if on("always-grants-2") else qos
        same = [it for it in subscriptions if it[0] == topic_filter]
        if not is_valid or (same and on("keeps-old-qos")):
            return qos
        for each in () if on("adds-subscriptions") else same:
            subscriptions.remove(each)
        if same and on("gap-when-subscribing-again"):
            later(0.3, subscriptions.append, (topic_filter, qos))
        else:
            subscriptions.append((topic_filter, qos))
        if on("subscriptions-expire"):
            later(1.5, subscriptions.clear)
        return qos

    def send_retained(self, topic_filter, granted):
        on = self.on
        for topic, message in [*self.broker.retained.items()]:
            is_exact = topic == topic_filter or not on("retained-only-for-exact-filters")
            if is_exact and self.broker.matches(topic_filter, topic):
                qos = 0 if on("retained-at-qos-0") else message.qos
                copy = replace(message, retain=not on("never-sets-retain"), qos=qos, dup=False)
                self.broker.enqueue(self.session, copy, granted)

    def unsubscribe(self, body, _):
        on, packet_id, filters = self.on, body.packet_id(), []
        while body.data:
            filters.append(body.text())
        check(filters, "no-filters")
        filters = filters[: 0 if on("never-unsubscribes") else 1 if on("one-filter-only") else None]
        before = len(self.session.subscriptions)
        everybody = self.broker.sessions.values()
        for session in everybody if on("unsubscribes-everybody") else [self.session]:
            kept = [it for it in session.subscriptions if it[0] not in filters]
            session.subscriptions[:] = [] if on("unsubscribes-from-all") else kept
        if on("unsubscribing-ends-deliveries"):
            self.session.in_flight.clear()
        if len(self.session.subscriptions) < before or not on("unsuback-only-if-subscribed"):
            self.acknowledge(UNSUBACK, packet_id)

    def pingreq(self, body, _):
        body.end()
        self.pings += 1
        if not (self.on("no-pingresp") or (self.on("one-pingresp") and self.pings > 1)):
            self.send(PINGRESP)

    def disconnect(self, body, _):
        self.end("disconnect")


HANDLERS = {
    CONNECT: Connection.connect,
    PUBLISH: Connection.publish,
    PUBACK: Connection.completed,
    PUBREC: Connection.pubrec,
    PUBREL: Connection.pubrel,
    PUBCOMP: Connection.completed,
    SUBSCRIBE: Connection.subscribe,
    UNSUBSCRIBE: Connection.unsubscribe,
    PINGREQ: Connection.pingreq,
    DISCONNECT: Connection.disconnect,
}


async def main(port, *switches):
    async with Broker(*switches).serving(int(port)):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
