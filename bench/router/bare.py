"""Bare consume-and-confirm loops: python -m bench.router.bare KIND PORT COUNT

Each takes messages from `before`, publishes them on `after`, and acknowledges each once it is
confirmed. It prints its rate. With a COUNT of 0 it only subscribes.
"""

import socket
import sys
import threading
import time
from collections import deque
from typing import Any

import pika
from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bench.broker.servers import HOST
from tbus.client import TBusClient


class Clock:
    """From the first message to the last."""

    def __init__(self, count: int) -> None:
        self.count, self._seen, self._began = count, 0, 0.0

    def is_last(self) -> bool:
        self._began, self._seen = self._began or time.monotonic(), self._seen + 1
        return self._seen == self.count

    def report(self) -> None:
        print((self.count - 1) / (time.monotonic() - self._began) if self.count else 0)


def over_mqtt(port: int, clock: Clock) -> None:
    client = mqtt.Client(
        mqtt.CallbackAPIVersion.VERSION2, "bare", protocol=mqtt.MQTTv5, manual_ack=True
    )
    unconfirmed: dict[int, int] = {}

    def on_message(_: Any, __: Any, message: Any) -> None:
        sent = client.publish("after", message.payload, 1, properties=message.properties)
        unconfirmed[sent.mid] = message.mid

    def on_publish(_: Any, __: Any, mid: int, *___: Any) -> None:
        client.ack(unconfirmed.pop(mid), 1)
        if clock.is_last():
            client.disconnect()

    client.on_message, client.on_publish = on_message, on_publish
    client.on_subscribe = lambda *_: clock.count or client.disconnect()
    session = Properties(PacketTypes.CONNECT)
    session.SessionExpiryInterval, session.ReceiveMaximum = 3600, 1000
    client.connect(HOST, port, clean_start=False, properties=session)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    client.subscribe("before", 1)
    client.loop_forever()


def over_amqp(port: int, clock: Clock) -> None:
    parameters = pika.ConnectionParameters(HOST, port)
    unconfirmed: deque[int] = deque()  # one channel numbers deliveries and publishes alike

    def on_channel(channel: Any) -> None:
        def on_message(_: Any, method: Any, properties: Any, body: bytes) -> None:
            channel.basic_publish("", "after", body, properties, mandatory=True)
            unconfirmed.append(method.delivery_tag)

        def on_confirm(frame: Any) -> None:
            channel.basic_ack(frame.method.delivery_tag, frame.method.multiple)
            while unconfirmed and unconfirmed[0] <= frame.method.delivery_tag:
                unconfirmed.popleft()
                if clock.is_last():
                    connection.close()

        channel.confirm_delivery(on_confirm)
        channel.basic_qos(prefetch_count=1000)
        channel.basic_consume("before", on_message)

    if clock.count:
        connection = pika.SelectConnection(
            parameters,
            lambda opened: opened.channel(on_open_callback=on_channel),
            on_close_callback=lambda closed, _: closed.ioloop.stop(),
        )
        connection.ioloop.start()


def over_tbus(port: int, clock: Clock) -> None:
    """A publish is confirmed by the session's own file, which is the quickest safe way."""
    is_done = threading.Event()

    def on_message(payload: bytes) -> None:
        client.publish_message("after", payload)
        if clock.is_last():
            is_done.set()

    with TBusClient("bare", f"retcp://{HOST}:{port}", session_store="bare.db") as client:
        client.subscribe("before", on_message)
        if clock.count:
            is_done.wait()
        client.flush()
        client.disconnect(keep_session=not clock.count)


if __name__ == "__main__":
    kind, port, count = sys.argv[1:]
    clock = Clock(int(count))
    {"mqtt": over_mqtt, "amqp": over_amqp, "tbus": over_tbus}[kind](int(port), clock)
    clock.report()
