"""The publishers and subscribers, each a process: `peers.py ROLE PORT FOLDER COUNT`.

A subscriber appends each message's number to FOLDER/handled, with a line `start` for each run.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TOPIC = "chaos/numbers"
PAYLOAD_BYTES = 64
_MQTT_IN_FLIGHT = int(os.environ.get("MQTT_IN_FLIGHT", 20))


def _payload(number: int) -> bytes:
    return (b"%d" % number).ljust(PAYLOAD_BYTES)


def _recorder(folder: Path) -> Callable[[bytes], None]:
    journal = os.open(folder / "handled", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(journal, b"start\n")

    def record(payload: bytes) -> None:
        os.write(journal, payload.rstrip() + b"\n")

    return record


def _session(name: str, port: int, folder: Path) -> Any:
    from tbus_client import Disconnected, SessionLost, TBusClient, TimedOut

    client = TBusClient(name, f"retcp://127.0.0.1:{port}", session_store=folder / f"{name}.db")
    while True:
        try:
            client.connect_to_broker()
        except SessionLost:
            raise
        except (Disconnected, TimedOut):
            time.sleep(0.05)
        else:
            return client


def publisher(port: int, folder: Path, count: int) -> None:
    """FOLDER/allowed, if it is there, says how far to go for now."""
    client, limit_file = _session("publisher", port, folder), folder / "allowed"
    (folder / "began").write_text(repr(time.monotonic()))
    allowed = 0 if limit_file.exists() else count
    for number in range(client.published, count):
        while number >= allowed and number >= (allowed := int(limit_file.read_text())):
            time.sleep(0.002)
        client.publish_message(TOPIC, _payload(number))
    client.wait_closed()


def subscriber(port: int, folder: Path, _: int) -> None:
    client = _session("subscriber", port, folder)
    client.subscribe(TOPIC, _recorder(folder))
    (folder / "subscribed").touch()
    client.wait_closed()


def _mqtt(name: str, port: int) -> Any:
    from paho.mqtt import client as mqtt

    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name, clean_session=False)
    client.max_inflight_messages_set(_MQTT_IN_FLIGHT)
    client.connect("127.0.0.1", port)
    return client


def mqtt_publisher(port: int, folder: Path, count: int) -> None:
    client, room = _mqtt("publisher", port), threading.Semaphore(_MQTT_IN_FLIGHT)
    client.on_publish = lambda *_: room.release()  # paho's own queue is slow, and drops when full
    client.loop_start()
    (folder / "began").write_text(repr(time.monotonic()))
    for number in range(count):
        room.acquire()
        client.publish(TOPIC, _payload(number), qos=2)
    threading.Event().wait()


def mqtt_subscriber(port: int, folder: Path, _: int) -> None:
    client, record = _mqtt("subscriber", port), _recorder(folder)
    client.on_message = lambda _client, _data, message: record(message.payload)
    client.on_subscribe = lambda *_: (folder / "subscribed").touch()
    client.subscribe(TOPIC, qos=2)
    client.loop_forever()


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
