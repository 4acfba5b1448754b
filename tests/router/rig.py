"""A kernel in the test's own process, with two ports that the test works by hand."""

import asyncio
import contextlib
import functools
import inspect
import json
import queue
from collections import deque
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from unittest import mock

import uvloop
from paho.mqtt import client as mqtt

from bench.router.routers import toml
from tbus.router import config, kernel
from tbus.router.port import Binding, Message, Port

PATIENCE = 90
HAND = {"url": "hand:"}


class Hand(Port):
    """A plug-in. As a destination it raises the `faults` in turn, and waits while it `is_held`."""

    binding = Binding(("ce-",))

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.offered, self.outcomes = asyncio.Queue(), []
        self.got, self.faults, self.is_held = [], deque(), False

    def offer(self, *messages):
        for each in messages:
            self.offered.put_nowait(each if isinstance(each, Message) else Message(each))

    async def receive(self, inlet):
        inlet.up()
        while True:
            message = await self.offered.get()
            await inlet.room()
            inlet.take(message, None if self.is_best_effort else self.outcomes.append)

    async def send(self, event):
        while self.is_held:
            await asyncio.sleep(0.01)
        if self.faults:
            raise self.faults.popleft()
        self.got.append(event)

    @property
    def ids(self):
        return [each.attributes["id"] for each in self.got]


def _entry_points(group):
    return EntryPoints([*entry_points(group=group), EntryPoint("hand", f"{__name__}:Hand", group)])


def load(folder, text):
    (path := folder / "router.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with mock.patch.object(config, "entry_points", _entry_points):
        return config.load(path)


def event(id, **members):
    required = {"specversion": "1.0", "id": str(id), "source": "/test", "type": "org.example.a"}
    return json.dumps(required | members).encode()


async def until(is_true):
    async with asyncio.timeout(PATIENCE):
        while not is_true():
            await asyncio.sleep(0.01)


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        uvloop.run(test(**fixtures))

    assert inspect.iscoroutinefunction(test)
    return run


class Rig:
    def __init__(self, folder, loaded):
        self.folder, self.kernel = folder, kernel.Kernel(loaded, lambda: None)
        self.dead_letter_file = folder / "router.dead-letters.jsonl"

    def __getitem__(self, name):
        return self.link(name).port

    def link(self, name):
        return self.kernel.sources.get(name) or self.kernel.destinations[name]

    async def up(self):
        links = [*self.kernel.sources.values(), *self.kernel.destinations.values()]
        try:
            await until(lambda: all(each.fault is None for each in links))
        except TimeoutError:
            raise AssertionError([each.fault for each in links]) from None

    async def reload(self, ports, routes, **more):
        await self.kernel.apply(load(self.folder, toml(ports, routes, **more)))

    def letters(self):
        path = self.dead_letter_file
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [json.loads(line)["data"] for line in lines]

    def retries(self):
        return sum(count for (_, what), count in self.kernel.by_route.items() if what == "retries")


@contextlib.asynccontextmanager
async def running(folder, ports, routes=(("a", "b"),), *, is_up=True, **more):
    """A port that `ports` lacks is a Hand."""
    named = [[it] if isinstance(it, str) else it for route in routes for it in route[:2]]
    ports = {name: HAND for names in named for name in names} | ports
    rig = Rig(folder, load(folder, toml(ports, routes, **more)))
    with mock.patch.object(kernel, "GRACE_SECONDS", 0.2):
        try:
            await rig.kernel.apply(rig.kernel.config)
            if is_up:
                await rig.up()
            yield rig
        finally:
            await rig.kernel.stop()


@contextlib.contextmanager
def peer(broker, topic_filter="nothing"):
    """An MQTT client, and the queue of the payloads that it gets."""
    client, got = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5), queue.Queue()
    client.on_subscribe = lambda *_: got.put(None)
    client.on_message = lambda _, __, message: got.put(message.payload)
    client.connect("127.0.0.1", broker.port)
    client.subscribe(topic_filter, 1)
    client.loop_start()
    try:
        got.get(timeout=PATIENCE)
        yield client, got
    finally:
        client.disconnect()
        client.loop_stop()
