"""One end of a stream of numbered messages: messages.py tbus|paho publish|subscribe PORT COUNT

For each line of input the publisher sends COUNT messages, and prints when it began. The subscriber
prints when the last one came, and how many were wrong.
"""

import sys
import time
from collections.abc import Callable

HOST, TOPIC = "127.0.0.1", "bench/out"


def checker(payloads: list[bytes]) -> Callable[[bytes], None]:
    received = wrong = 0

    def check(payload: bytes) -> None:
        nonlocal received, wrong
        wrong += payload != payloads[received]
        received += 1
        if received == len(payloads):
            print(time.monotonic(), wrong)
            received = 0

    return check


def use_tbus(role: str, port: int, payloads: list[bytes]) -> None:
    from tbus_client import TBusClient

    with TBusClient(role, HOST, port) as client:
        if role == "subscribe":
            client.subscribe(TOPIC, checker(payloads))
        print("ready")
        for _ in sys.stdin:
            print(time.monotonic())
            for payload in payloads:
                client.publish_message(TOPIC, payload)


def use_paho(role: str, port: int, payloads: list[bytes]) -> None:
    from paho.mqtt.client import CallbackAPIVersion, Client

    # Without its network thread, paho writes at once and shares the interpreter with nothing.
    client = Client(CallbackAPIVersion.VERSION2, role, reconnect_on_failure=False)
    client.connect(HOST, port, keepalive=600)
    while not client.is_connected():
        client.loop()
    if role == "subscribe":
        check = checker(payloads)
        client.on_message = lambda _client, _data, message: check(message.payload)
        client.on_subscribe = lambda *_: print("ready")
        client.subscribe(TOPIC)
        client.loop_forever()
        return
    print("ready")
    for _ in sys.stdin:
        print(time.monotonic())
        for payload in payloads:
            client.publish(TOPIC, payload)
        while client.want_write():
            client.loop()


if __name__ == "__main__":
    library, role, port, count = sys.argv[1:]
    use = {"tbus": use_tbus, "paho": use_paho}[library]
    use(role, int(port), [b"%064d" % number for number in range(int(count))])
