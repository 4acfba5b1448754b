"""Clients that come and go, and leave behind all that a broker could forget to free.

Each is a generator that does one turn of its work, and yields the seconds until the next.
"""

import itertools
import random
import socket
from collections import deque
from collections.abc import Generator
from contextlib import suppress

from bench.broker.soak.peer import TBUS, dial, encode, payload, reset
from tbus.codec import wire
from tbus.reference_broker.core.limits import MIB, Limits

Turns = Generator[float, None, None]
_BATCH = 20


def visitors(port: int) -> Turns:
    """Ever-new ids and filters, and every way to leave."""
    for turn in itertools.count():
        with TBUS.connect(port, f"visitor{turn}") as link:
            TBUS.subscribe(link, *(f"visit/{turn}/{n}/deep/er/#" for n in range(_BATCH)))
            match turn % 4:
                case 0:
                    link.sendall(encode(wire.Disconnect(reason=0)))
                case 1:
                    link.sendall(TBUS.published(f"half/{turn}", bytes(40_000))[:20_000])
                case 2:
                    link.sendall(b"\xff\x00")  # no such packet type
                case 3:
                    reset(link)
        yield 0.01


def silent_sockets(port: int) -> Turns:
    """Held for long enough that the broker must be the one to give up."""
    links: deque[socket.socket] = deque()
    for turn in itertools.count():
        links.append(dial(port))
        connect = encode(wire.Connect(keep_alive=1, client_id=f"silent{turn}"))
        links[-1].sendall((b"", connect[:4], connect)[turn % 3])
        if len(links) > 150:
            reset(links.popleft())
        yield 0.1


def new_topics(port: int) -> Turns:
    """Messages that are delivered, dropped, stored, evicted and expired, between two who stay."""
    with TBUS.connect(port, "novelist") as writer, TBUS.connect(port, "reader") as reader:
        for turn in itertools.count():
            TBUS.subscribe(reader, f"read/{turn}/#")
            packets = [
                wire.Publish(topic=f"{kind}/{turn}/{n}", timeout=timeout, payload=bytes(10 * n))
                for kind, timeout in (("read", None), ("unread", None), ("kept", 1 + turn % 60))
                for n in range(_BATCH)
            ]
            writer.sendall(b"".join(map(encode, packets)))
            for _ in range(_BATCH):
                TBUS.receive(reader)
            reader.sendall(encode(wire.Unsubscribe(packet_id=1, topic_filter=f"read/{turn}/#")))
            TBUS.receive(reader)
            yield 0.02


def abandoned_requests(port: int) -> Turns:
    """Requests that are never answered, canceled, stored, or answered when the asker has left."""
    with TBUS.connect(port, "idler") as idler:
        TBUS.subscribe(idler, "ask/#")
        for turn in itertools.count():
            packets: list[wire.Packet] = [
                wire.Publish(request=True, topic=f"{kind}/{turn}/{n}", packet_id=n, timeout=n % 5)
                for n, kind in enumerate(["ask", "nobody"] * _BATCH, 1)
            ]
            canceled = wire.RequestState.CANCELED
            packets += [wire.Reqack(packet_id=n, request_state=canceled) for n in range(1, 9)]
            with TBUS.connect(port, f"asker{turn}") as asker:
                asker.sendall(b"".join(map(encode, packets)))
                arrivals = (TBUS.receive(idler) for _ in itertools.count())
                requests = (it for it in arrivals if isinstance(it, wire.Publish))
                received = list(itertools.islice(requests, _BATCH))
            yield 0.05
            for request in random.Random(turn).sample(received, 5):
                response = wire.Publish(
                    response=True,
                    packet_id=request.packet_id,
                    response_destination=request.response_destination,
                    payload=payload(turn),
                )
                idler.sendall(encode(response))


def stopped_readers(port: int) -> Turns:
    """Each is sent more than its queue and the sockets hold, and reads none of it."""
    with TBUS.connect(port, "flooder") as writer:
        writer.settimeout(60)
        for turn in itertools.count():
            with TBUS.connect(port, f"stopped{turn}") as reader:
                reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
                TBUS.subscribe(reader, f"stopped/{turn}")
                mebibyte = TBUS.published(f"stopped/{turn}", bytes(16_384)) * 64
                for _ in range(Limits().max_queued // MIB + 16):
                    writer.sendall(mebibyte)
                yield 12
                with suppress(ConnectionError):  # a timeout, if the broker kept it, is a failure
                    while reader.recv(1 << 20):
                        pass
