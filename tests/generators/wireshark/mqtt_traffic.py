"""Traffic between Mosquitto and paho-mqtt, as a proxy on loopback sees it."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

HOST, SECONDS = "127.0.0.1", 30
CLIENT, SERVER = 0, 1


def record(broker_port, version):
    """One connection, as pairs of a side and what it sent."""
    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(SECONDS)
        relayed = pool.submit(_relay, listener, broker_port)
        _talk(listener.getsockname()[1], version)
        return relayed.result()


def _relay(listener, broker_port):
    seen = []
    with listener.accept()[0] as client, socket.create_connection((HOST, broker_port)) as broker:
        ends = [client, broker]
        while ready := select.select(ends, [], [], SECONDS)[0]:
            side = ends.index(ready[0])
            if not (data := ends[side].recv(1 << 16)):
                return seen
            seen.append((side, data))
            ends[1 - side].sendall(data)
    raise TimeoutError("the connection stayed open")


def _talk(port, version):
    is_5, events = version == paho.MQTTv5, []

    def properties(packet_type, **values):
        made = Properties(packet_type)
        for name, value in values.items():
            setattr(made, name, value)
        return made if is_5 else None

    def wait_for(*names):
        deadline = time.monotonic() + SECONDS
        while sorted(events) != sorted(names):
            assert time.monotonic() < deadline, events
            client.loop(0.05)
        events.clear()

    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "žofie", protocol=version)
    for name in "connect", "subscribe", "unsubscribe", "publish", "message", "disconnect":
        setattr(client, f"on_{name}", lambda *_, name=name: events.append(name))
    client.username_pw_set("user", "secret")
    client.will_set(
        "last/words", b"bye", 1, True, properties(PacketTypes.WILLMESSAGE, WillDelayInterval=5)
    )
    asked = properties(PacketTypes.CONNECT, ReceiveMaximum=9, RequestProblemInformation=1)
    client.connect(HOST, port, 45, properties=asked)
    wait_for("connect")

    wanted = SubscribeOptions(2, retainAsPublished=True, retainHandling=2) if is_5 else 2
    filters = [("own/#", wanted), ("other/+", SubscribeOptions(1, noLocal=True) if is_5 else 1)]
    client.subscribe(
        filters, properties=properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=300)
    )
    wait_for("subscribe")
    details = properties(
        PacketTypes.PUBLISH,
        MessageExpiryInterval=70000,
        ContentType="text/plain",
        ResponseTopic="answers",
        CorrelationData=b"id-1",
        UserProperty=[("a", "1"), ("a", "2")],
    )
    for qos, payload in (0, b""), (1, b"\0\xff"), (2, b"x" * 4000):
        client.publish(f"own/é/{qos}", payload, qos, qos == 0, details if qos else None)
        wait_for("publish", "message")
    client.publish("nobody", b"?", 1)  # in version 5, its PUBACK has a reason and no properties
    wait_for("publish")
    client.unsubscribe(["own/#", "never"])
    wait_for("unsubscribe")
    client.disconnect(
        ReasonCode(PacketTypes.DISCONNECT, identifier=0) if is_5 else None,
        properties(PacketTypes.DISCONNECT, ReasonString="done"),
    )
    wait_for("disconnect")
