"""The bandwidth that operators save: `python bench/operators.py`.

Sensors publish temperatures to a real broker on loopback. Subscribers take either every reading or
what an operator makes of them. TBus bytes are counted at the sockets, without TCP and IP headers.
The subscribers ask for labels, as the generated clients do.
"""

import argparse
import contextlib
import random
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from tbus.codec import Framer, wire

PATIENCE = 60
END = "end"
PLAIN = "temp/#"
QUARTER_HOUR = 900
SCENARIOS = (
    (PLAIN, "keyword"),
    ("$GT;28/temp/+", "keyword"),
    ("$GT;28/temp/+", "participants"),
    ("$AVG/temp/+", "keyword"),
    ("$AVG/temp/+", "participants"),
    ("$MAX/temp/+", "keyword"),
    ("$GT;23$AVG/temp/+", "keyword"),
    ("$QUARTERHOURLYAVG/temp/+", "keyword"),
    ("$QUARTERHOURLYAVG/temp/+", "participants"),
)
# The broker, with a wall clock that starts on the hour and jumps a quarter hour at SIGUSR1.
BROKER = f"""
import signal
from tbus.reference_broker import cli
from tbus.reference_broker.extensions.operators import periods
clock, set_up = [0.0], periods.Calendar.__init__
def with_our_clock(self, zone):
    set_up(self, zone)
    self.now = lambda: clock[0]
periods.Calendar.__init__ = with_our_clock
signal.signal(signal.SIGUSR1, lambda *_: clock.insert(0, clock.pop() + {QUARTER_HOUR}))
cli.main()
"""


class Client:
    def __init__(self, port: int, client_id: str, *filters: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.framer = Framer(wire.CODEC)
        self.sent = self.received = 0
        self.send(wire.Connect(client_id=client_id, keep_alive=0))
        self.send(*(wire.Subscribe(packet_id=1, topic_filter=each) for each in filters))
        for _ in range(1 + len(filters)):
            if (answer := wire.CODEC.decode(self.read())).reason:
                sys.exit(f"the broker refused: {answer}")
        self.sent = self.received = 0

    def send(self, *packets: wire.Packet) -> None:
        data = b"".join(map(wire.CODEC.encode, packets))
        self.sent += len(data)
        self.socket.sendall(data)

    def read(self) -> bytes:
        while (frame := self.framer.next_frame()) is None:
            if not (data := self.socket.recv(1 << 20)):
                sys.exit("the broker closed a connection")
            self.framer.feed(data)
        return frame

    def read_to_marker(self) -> int:
        marker, count = wire.CODEC.encode(wire.Publish(topic=END, payload=b"")), 0
        while (frame := self.read()) != marker:
            self.received += len(frame)
            count += 1
        return count

    def settle(self) -> None:
        """The reference answers a ping only after what was sent before it."""
        self.socket.sendall(wire.CODEC.encode(wire.Pingreq()))
        self.read()


@contextlib.contextmanager
def broker(naming: str) -> Iterator[tuple["subprocess.Popen[str]", int]]:
    flags = ["--port", "0", "--extension", "operators", "--result-topics", naming]
    command = [sys.executable, "-c", BROKER, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            listening = next(line for line in process.stdout if "listening" in line)
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield process, int(re.findall(r':(\d+)"', listening)[0])
        finally:
            process.kill()


def measure(topic_filter: str, naming: str, options: argparse.Namespace) -> tuple[int, int, int]:
    """Bytes to the broker, and messages and bytes from it, in a quarter of an hour."""
    chance, messages = random.Random(1), 0
    with broker(naming) as (process, port), contextlib.ExitStack() as stack:
        sensors = [Client(port, f"sensor{n}") for n in range(options.sensors)]
        readers = [
            Client(port, f"r{n}", topic_filter, END, wire.LABELS_FILTER)
            for n in range(options.subscribers)
        ]
        pacer = Client(port, "pacer")
        for client in (*sensors, *readers, pacer):
            stack.enter_context(client.socket)

        def collect() -> int:
            pacer.send(wire.Publish(topic=END, payload=b""))
            return sum(reader.read_to_marker() for reader in readers)

        for _ in range(options.readings):
            for number, sensor in enumerate(sensors):
                payload = b"%.1f" % chance.gauss(22, 4)
                sensor.send(wire.Publish(topic=f"temp/sensor{number}", payload=payload))
                sensor.settle()
            messages += collect()
        if "HOURLY" in topic_filter:
            process.send_signal(signal.SIGUSR1)
            pacer.settle()
            time.sleep(0.1)
            # The first reading of the next period ends this one, without a wait for the timer.
            pacer.send(wire.Publish(topic="temp/sensor0", payload=b"22"))
            if not (messages := collect()):
                sys.exit("the period did not end")
        return sum(each.sent for each in sensors), messages, sum(each.received for each in readers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=100)
    parser.add_argument("--subscribers", type=int, default=100)
    parser.add_argument("--readings", type=int, default=15, help="of a sensor in a quarter hour")
    options = parser.parse_args()
    print("| filter | naming | messages out | bytes out | saved, out | saved, in and out |")
    print("|---|---|--:|--:|--:|--:|")
    plain = 0
    for topic_filter, naming in SCENARIOS:
        inward, messages, outward = measure(topic_filter, naming, options)
        plain = plain or outward
        saved = f"{1 - outward / plain:.2%} | {(plain - outward) / (plain + inward):.2%}"
        shown = "" if topic_filter == PLAIN else naming
        print(f"| `{topic_filter}` | {shown} | {messages:,} | {outward:,} | {saved} |", flush=True)
    print(f"\nThe sensors sent {inward:,} bytes in each run.")


if __name__ == "__main__":
    main()
