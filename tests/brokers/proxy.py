"""A loopback TCP proxy that delays and re-cuts both streams, as a bad network would."""

import argparse
import asyncio
import itertools
import random
import signal
import socket
import sys
from contextlib import suppress

LOOPBACK = "127.0.0.1"
READ_SIZE = 64 << 10
WINDOW_BYTES = 2 << 20  # in flight per direction; at 200 ms this still carries 10 MiB a second
MAX_CUTS_PER_READ = 3
HEADER_SIZE = 5


class Direction:
    """Carries one stream, and then its end, from a socket to the other.

    It uses bare sockets because an asyncio transport drops unread input when a write fails.
    """

    def __init__(self, source, sink, jitter_seconds, chance):
        self.source = source
        self.sink = sink
        self.jitter_seconds = jitter_seconds
        self.chance = chance
        self.loop = asyncio.get_running_loop()
        self.in_flight = asyncio.Queue()
        self.bytes_in_flight = 0
        self.has_room = asyncio.Event()

    async def carry(self):
        receiving = asyncio.create_task(self.receive())
        try:
            with suppress(OSError):  # the far side is gone; the other direction passes that on
                await self.deliver()
        finally:
            receiving.cancel()
            await asyncio.wait([receiving])

    async def receive(self):
        with suppress(OSError):  # a reset ends the stream like a close, behind its data
            while data := await self.loop.sock_recv(self.source, READ_SIZE):
                for piece in self.cut(data):
                    self.dispatch(piece)
                while self.bytes_in_flight >= WINDOW_BYTES:
                    self.has_room.clear()
                    await self.has_room.wait()
        self.dispatch(b"")

    def cut(self, data):
        # Half the cuts fall near the start of a read, where a fixed header is most likely.
        reaches = self.chance.choices(
            (HEADER_SIZE, len(data)), k=self.chance.randint(0, MAX_CUTS_PER_READ)
        )
        cuts = {min(self.chance.randint(1, reach), len(data)) for reach in reaches}
        ends = sorted(cuts | {len(data)})
        return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def dispatch(self, piece):
        # Timed from arrival, so a piece may wait for an earlier one but delays never add up.
        due = self.loop.time() + self.chance.uniform(0, self.jitter_seconds)
        self.bytes_in_flight += len(piece)
        self.in_flight.put_nowait((due, piece))

    async def deliver(self):
        while True:
            due, piece = await self.in_flight.get()
            if due > self.loop.time():
                await asyncio.sleep(due - self.loop.time())
            if not piece:
                self.sink.shutdown(socket.SHUT_WR)
                return
            await self.loop.sock_sendall(self.sink, piece)
            self.bytes_in_flight -= len(piece)
            self.has_room.set()


async def relay(client, options, number):
    with client, socket.socket() as server:
        for each in (client, server):
            each.setblocking(False)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await asyncio.get_running_loop().sock_connect(server, (LOOPBACK, options.to))
        except OSError as error:
            print(f"cannot reach port {options.to}: {error}", file=sys.stderr)
            return
        jitter_seconds = options.jitter_ms / 1000
        up = Direction(client, server, jitter_seconds, random.Random(f"{options.seed} {number} up"))
        down = Direction(
            server, client, jitter_seconds, random.Random(f"{options.seed} {number} down")
        )
        await asyncio.gather(up.carry(), down.carry())


async def serve(listener, options):
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, asyncio.current_task().cancel)
    listener.setblocking(False)
    with suppress(asyncio.CancelledError):
        async with asyncio.TaskGroup() as relays:
            for number in itertools.count():
                client, _ = await loop.sock_accept(listener)
                relays.create_task(relay(client, options, number))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True, help="the port to listen on")
    parser.add_argument("--to", type=int, required=True, help="the port to connect to")
    parser.add_argument("--jitter-ms", type=float, default=200, help="the longest delay each way")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        listener = socket.create_server((LOOPBACK, options.port), backlog=1024)
    except OSError as error:
        sys.exit(f"cannot listen on port {options.port}: {error}")
    with listener:
        asyncio.run(serve(listener, options))


if __name__ == "__main__":
    main()
