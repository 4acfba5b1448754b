"""Lets `tbus conform --protocol direct --client` steer either node, by JSON lines."""

import argparse
import asyncio
import contextlib
import json
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from tbus.common.address import Address

from ..errors import TBusError, TimedOut
from . import AsyncNode, Message, Node, Subscription

__all__: list[str] = []

_Json = dict[str, Any]


def _error(error: Exception) -> _Json:
    kind = "timeout" if isinstance(error, TimedOut) else "other"
    return {"error": kind, "detail": f"{type(error).__name__}: {error}"}


def _response(command: _Json, message: Message) -> bytes:
    if command.get("fail"):
        raise RuntimeError("the suite has asked this handler to fail")
    return message.body


def _parts(command: _Json, message: Message) -> list[bytes]:
    return [bytes.fromhex(part) for part in command.get("parts", ()) if message.multi]


class Driver:
    """Steers a `Node`. It has a method `do_OP` for each command."""

    _node: Any = None

    def __init__(self, directory: str, write: Callable[[str], object]) -> None:
        self._directory, self._write = directory, write
        self._writing = threading.Lock()
        self._subscriptions: dict[str, Subscription] = {}

    def serve(self, lines: Iterable[bytes]) -> None:
        self._say({"driver": 1})
        for line in filter(bytes.strip, lines):
            try:
                command = json.loads(line)
                getattr(self, f"do_{command['op']}")(command)
            except Exception as error:
                self._say(_error(error))
            else:
                self._say({"ok": True})
        if self._node:
            with contextlib.suppress(TBusError):
                self._wait(self._node.close(timeout=1))

    def _say(self, line: _Json) -> None:
        with self._writing:
            self._write(json.dumps(line) + "\n")

    def do_connect(self, command: _Json) -> None:
        self._node = self._new_node(self._directory, id=command["id"])
        self._wait(self._node.connect())

    def do_subscribe(self, command: _Json) -> None:
        def handler(message: Message) -> None:
            seen = {"topic": message.topic, "payload": message.body.hex()}
            self._say({"event": "signal", "subscription": topic, **seen})

        topic = command["topic"]
        self._subscriptions[topic] = self._wait(self._node.subscribe(topic, handler))

    def do_provide(self, command: _Json) -> None:
        topic, handler = command["topic"], self._provider(command)
        self._subscriptions[topic] = self._wait(self._node.provide(topic, handler))

    def do_unsubscribe(self, command: _Json) -> None:
        self._wait(self._node.unsubscribe(self._subscriptions.pop(command["topic"])))

    def do_signal(self, command: _Json) -> None:
        self._wait(self._node.signal(command["topic"], bytes.fromhex(command["payload"])))

    def do_request(self, command: _Json) -> None:
        topic, body = command["topic"], bytes.fromhex(command["payload"])
        timeout = command["timeout"]

        def ask() -> None:
            try:
                if command.get("multi"):
                    bodies = self._bodies(topic, body, timeout)
                else:
                    bodies = [self._wait(self._node.request(topic, body, timeout=timeout))]
                outcome: _Json = {"payloads": [each.hex() for each in bodies]}
            except TBusError as error:
                outcome = _error(error)
            self._say({"event": "outcome", "tag": command["tag"], **outcome})

        threading.Thread(target=ask, daemon=True).start()

    # What differs between the two nodes

    _new_node: Callable[..., Any] = Node

    def _wait(self, result: Any) -> Any:
        return result

    def _provider(self, command: _Json) -> Callable[[Message], object]:
        def handler(message: Message) -> bytes:
            for part in _parts(command, message):
                message.reply(part, more=True)
            return _response(command, message)

        return handler

    def _bodies(self, topic: str, body: bytes, timeout: float) -> list[bytes]:
        return [reply.body for reply in self._node.replies(topic, body, timeout=timeout)]


class AsyncDriver(Driver):
    """Steers an `AsyncNode`, which runs on the loop of another thread."""

    _new_node = AsyncNode

    def serve(self, lines: Iterable[bytes]) -> None:
        async def run() -> None:
            self._loop = asyncio.get_running_loop()
            await asyncio.to_thread(Driver.serve, self, lines)

        asyncio.run(run())

    def _wait(self, result: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(result, self._loop).result()

    def _provider(self, command: _Json) -> Callable[[Message], object]:
        async def handler(message: Message) -> bytes:
            for part in _parts(command, message):
                await message.reply(part, more=True)
            return _response(command, message)

        return handler

    def _bodies(self, topic: str, body: bytes, timeout: float) -> list[bytes]:
        async def collect() -> list[bytes]:
            return [reply.body async for reply in self._node.replies(topic, body, timeout=timeout)]

        bodies: list[bytes] = self._wait(collect())
        return bodies


def _main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.driver", description=__doc__)
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("--asyncio", action="store_true", help="steer AsyncNode")
    arguments = parser.parse_args()
    directory = str(Address(arguments.host, arguments.port))
    kind = AsyncDriver if arguments.asyncio else Driver
    with contextlib.suppress(KeyboardInterrupt):
        kind(directory, lambda line: print(line, end="", flush=True)).serve(sys.stdin.buffer)


if __name__ == "__main__":
    _main()
