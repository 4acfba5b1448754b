"""Clients that must be served during the churn. Each yields the seconds until its next turn."""

import itertools
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from bench.broker import servers
from bench.broker.run import BenchError
from bench.broker.soak.churn import Turns
from bench.broker.soak.peer import TBUS, encode, expect, payload
from tbus.codec import wire

STATUS_PATHS = "/", "/status.json", "/metrics", "/health"


def witnesses(port: int, waits: list[float]) -> Turns:
    """A request and its response, each checked, with the seconds that they took."""
    with TBUS.connect(port, "witness") as asker, TBUS.connect(port, "echo") as answerer:
        TBUS.subscribe(answerer, "witness")
        for turn in itertools.count():
            start, packet_id, data = time.monotonic(), turn % 0xFFFF + 1, payload(turn)
            sent = wire.Publish(request=True, topic="witness", packet_id=packet_id, payload=data)
            asker.sendall(encode(sent))
            request = TBUS.receive(answerer)
            if not isinstance(request, wire.Publish) or request.payload != data:
                raise BenchError(f"expected request {turn}, received {request}")
            response = wire.Publish(
                response=True,
                packet_id=packet_id,
                response_destination=request.response_destination,
                payload=data,
            )
            answerer.sendall(encode(response))
            expect(asker, encode(response))
            waits.append(time.monotonic() - start)
            yield 0.05


def slow_reader(port: int) -> Turns:
    """Takes bursts at about 1 MiB a second, which is above MSG-3's pace: it may lose nothing."""
    frames = [TBUS.published("slow", payload(number) * 512) for number in range(384)]
    with (
        ThreadPoolExecutor(1) as sender,
        TBUS.connect(port, "hasty") as writer,
        TBUS.connect(port, "slow") as reader,
    ):
        writer.settimeout(60)
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        TBUS.subscribe(reader, "slow")
        while True:
            sending = sender.submit(writer.sendall, b"".join(frames))
            for frame in frames:
                expect(reader, frame)
                yield 0.03
            sending.result()


def neighbors(port: int) -> Turns:
    """Another broker joins, is shown to be linked, and is killed."""
    joining = "--neighbor-ip", servers.HOST, "--neighbor-port", str(port)
    for turn in itertools.count():
        with (
            servers.tbus(*joining) as neighbor,
            TBUS.connect(neighbor.port, "far") as far,
            TBUS.connect(port, f"near{turn}") as near,
        ):
            TBUS.subscribe(far, "across")
            yield 6
            frame = TBUS.published("across", payload(turn))
            near.sendall(frame)
            expect(far, frame)
        yield 6


def status_polls(http_port: int) -> Turns:
    for path in itertools.cycle(STATUS_PATHS):
        with closing(HTTPConnection(servers.HOST, http_port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status != 200 or not response.read():
                raise BenchError(f"GET {path} gave {response.status}")
        yield 0.25
