"""What the lab's clients do when all is well."""

import itertools
import json
from collections.abc import Callable
from typing import NamedTuple

from tbus.codec import wire

from .client import Answer, Client
from .clock import Script
from .lab import Lab


class Service(NamedTuple):
    client_id: str
    topics: tuple[str, ...]  # under one parent, to which it subscribes
    median_seconds: float
    median_bytes: int
    share: int  # of the requests


INVENTORY = Service("inventory", ("svc/inventory/lookup", "svc/inventory/reserve"), 0.006, 180, 35)
RESULTS = Service("results-db", ("svc/results/store", "svc/results/query"), 0.012, 60, 30)
CAMERA = Service("camera", ("svc/camera/snapshot",), 0.025, 3000, 20)
POWER = Service("power-switch", ("svc/power/measure", "svc/power/cycle"), 0.003, 24, 15)
SERVICES = INVENTORY, RESULTS, CAMERA, POWER

_EXPORT_TOPIC = "svc/results/export"
_EXPORT_SECONDS = 20
_UNSERVED_TOPIC = "svc/flasher/write"
_MOST_PAYLOAD_BYTES = 16_000  # a few of these fit the TCP window


def _json(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def serve(lab: Lab, service: Service, slowdown: Callable[[], float], client: Client) -> Script:
    def answer(request: wire.Publish) -> Answer:
        seconds = service.median_seconds * lab.random.lognormvariate(0, 0.45) * slowdown()
        size = round(service.median_bytes * lab.random.lognormvariate(0, 0.5))
        payload = lab.random.randbytes(min(size, _MOST_PAYLOAD_BYTES))
        return Answer(_EXPORT_SECONDS if request.topic == _EXPORT_TOPIC else seconds, payload)

    parent = service.topics[0].rpartition(wire.LEVEL_SEPARATOR)[0]
    client.serve(parent + wire.LEVEL_SEPARATOR + wire.WILDCARD, answer)
    yield 0


def measure(lab: Lab, topic: str, level: float, seconds: float, client: Client) -> Script:
    for number in itertools.count():
        yield lab.period(seconds)
        value = round(lab.random.gauss(level, level / 50), 2)
        client.publish(topic, _json(n=number, value=value))
        if value > level * 1.05:
            client.publish(f"alarms/{client.id}", _json(topic=topic, value=value), priority=True)


def measure_in_bursts(lab: Lab, topic: str, client: Client) -> Script:
    """Samples come faster than the gap at which a client starts to bulk (CLI-6)."""
    while True:
        yield lab.period(6)
        for _ in range(4):
            yield wire.BULK_WINDOW_SECONDS
            samples: list[wire.Packet] = [
                wire.Publish(topic=topic, payload=lab.random.randbytes(12))
                for _ in range(lab.random.randint(8, 14))
            ]
            client.channel.send(wire.Bulk(packets=samples))


def watch(filters: list[str], client: Client) -> Script:
    client.subscribe(filters)
    yield 0


def look_in(filters: list[str], seconds: float, client: Client) -> Script:
    client.subscribe(filters)
    yield seconds
    client.unsubscribe(filters)
    yield 0.5
    client.disconnect()


def run_tests(lab: Lab, client: Client) -> Script:
    for step in itertools.count():
        yield lab.pause(0.3)
        _call_a_service(lab, client, step)
        if step % 25 == 24:
            verdict = "fail" if lab.random.random() < 0.06 else "pass"
            client.publish(f"tests/{client.id}/verdict", _json(step=step, verdict=verdict))


def run_job(lab: Lab, client: Client) -> Script:
    for step in range(lab.random.randint(10, 40)):
        yield lab.random.expovariate(2)
        _call_a_service(lab, client, step)
    while client.deadlines:
        yield 0.1
    client.publish(f"tests/{client.id}/log", lab.random.randbytes(lab.random.randint(4000, 9000)))
    yield 0.05
    client.disconnect()


def _call_a_service(lab: Lab, client: Client, step: int) -> None:
    [service] = lab.random.choices(SERVICES, [each.share for each in SERVICES])
    topic = lab.random.choice(service.topics)
    payload = _json(step=step, device=f"dut-{lab.random.randint(1, 48):02}")
    client.request(topic, payload, priority=topic.endswith("cycle"))


def give_up_on_exports(lab: Lab, client: Client) -> Script:
    for _ in range(4):
        yield lab.random.uniform(120, 180)
        packet_id = client.request(_EXPORT_TOPIC, _json(format="csv"), timeout=2 * _EXPORT_SECONDS)
        yield lab.random.uniform(1, 3)
        client.cancel(packet_id, _EXPORT_TOPIC)


def overfill_the_store(lab: Lab, client: Client) -> Script:
    """Three requests that nobody serves, with room for two: one is evicted and two time out."""
    client.publish(wire.MEMORY_LIMIT_TOPIC, lab.codec.encode_string("2"))
    for board in range(3):
        yield 0.5
        client.request(_UNSERVED_TOPIC, _json(board=board))
    yield 3 * wire.DEFAULT_REQUEST_TIMEOUT
    client.publish(wire.MEMORY_LIMIT_TOPIC, lab.codec.encode_string(str(wire.DEFAULT_MEMORY_LIMIT)))
    yield 0.5
    client.disconnect()


def wait_for_the_flasher(client: Client) -> Script:
    yield 0.01
    client.request(_UNSERVED_TOPIC, _json(board=0), timeout=600)
