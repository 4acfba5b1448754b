"""Lets `tbus-conform --client` steer either client, by JSON lines on stdin and stdout."""

import argparse
import asyncio
import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from . import (
    AsyncTBusClient,
    Disconnected,
    Message,
    Refused,
    RequestCanceled,
    RequestEvicted,
    TBusClient,
    TBusError,
    TimedOut,
    package,
)

__all__: list[str] = []

_Json = dict[str, Any]
_KINDS = {
    TimedOut: "timeout",
    RequestCanceled: "canceled",
    RequestEvicted: "evicted",
    Refused: "refused",
    Disconnected: "disconnected",
}
_printing = threading.Lock()


def _say(line: _Json) -> None:
    with _printing:
        print(json.dumps(line), flush=True)


def _given(command: _Json, *keys: str) -> _Json:
    return {key: command[key] for key in keys if key in command}


class _OnLoop:
    """An `AsyncTBusClient` whose methods are run to their end on another thread's loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, client_id: str, **options: Any) -> None:
        self._loop = loop
        self._client = AsyncTBusClient(client_id, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._client, name)
        return lambda *values, **options: asyncio.run_coroutine_threadsafe(
            method(*values, **options), self._loop
        ).result()


class _Driver:
    """A method `do_OP` for each command, which gives the answer's extra keys, if any."""

    def __init__(self, new_client: Callable[..., Any]) -> None:
        self._new_client = new_client
        self._client_id = "unconnected"
        self._client = self._new_client(self._client_id)

    def answer(self, line: bytes) -> _Json:
        try:
            command = json.loads(line)
            return {"ok": True, **(getattr(self, f"do_{command['op']}")(command) or {})}
        except Exception as error:
            kind = next((name for each, name in _KINDS.items() if isinstance(error, each)), "other")
            answer: _Json = {"error": kind, "detail": f"{type(error).__name__}: {error}"}
            if isinstance(error, TBusError) and error.code is not None:
                answer["reason"] = error.code
            return answer

    def do_connect(self, command: _Json) -> None:
        with contextlib.suppress(TBusError):
            self._client.disconnect()
        resumes = command["client_id"] == self._client_id and not command.get("clean_start", True)
        if not resumes:
            self._client_id = command["client_id"]
            options = _given(command, "bulking", "reconnect")
            self._client = self._new_client(self._client_id, **options)
        self._client.connect_to_broker(**_given(command, "clean_start", "keep_alive"))

    def do_subscribe(self, command: _Json) -> None:
        topic_filter = command["filter"]
        response = bytes.fromhex(command["response"]) if "response" in command else None

        def handler(message: Message) -> object:
            seen = {
                "filter": topic_filter,
                "topic": message.topic,
                "payload": message.payload.hex(),
            }
            _say({"event": "message", **seen})
            answer = message.payload if response is None else response
            if isinstance(self._client, _OnLoop):
                return asyncio.sleep(command.get("delay", 0), answer)
            time.sleep(command.get("delay", 0))
            return answer

        self._client.on_message(topic_filter, handler)

    def do_unsubscribe(self, command: _Json) -> None:
        self._client.unsubscribe(command["filter"])

    def do_publish(self, command: _Json) -> None:
        payload, options = bytes.fromhex(command["payload"]), _given(command, "priority", "timeout")
        self._client.publish_message(command["topic"], payload, **options)
        if command.get("flush"):
            self._client.flush()

    def do_request(self, command: _Json) -> _Json:
        payload, options = bytes.fromhex(command["payload"]), _given(command, "priority", "timeout")
        return {"packet_id": self._client.publish_request(command["topic"], payload, **options)}

    def do_await(self, command: _Json) -> _Json:
        return {"payload": self._client.await_and_process_response(command["packet_id"], bytes.hex)}

    def do_cancel(self, command: _Json) -> None:
        self._client.cancel_request(command["packet_id"])

    def do_disconnect(self, command: _Json) -> None:
        self._client.disconnect()


def _main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {package.NAME}.driver", description=__doc__)
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("--asyncio", action="store_true", help="steer AsyncTBusClient")
    parser.set_defaults(dialect=None, extension=None)
    if not package.IS_STANDALONE:
        parser.add_argument("--dialect", metavar="FILE", help="the broker's dialect file")
        parser.add_argument(
            "--extension",
            metavar="NAME|PATH",
            action="append",
            help="a vendor's extension; repeatable",
        )
    arguments = parser.parse_args()
    new_client: Callable[..., Any] = TBusClient
    if arguments.asyncio:
        new_client = partial(_OnLoop, loop := asyncio.new_event_loop())
        threading.Thread(target=loop.run_forever, daemon=True).start()
    options = _given(vars(arguments), "host", "port", "dialect")
    try:
        driver = _Driver(partial(new_client, **options, extensions=arguments.extension))
    except ValueError as error:
        parser.error(str(error))
    _say({"driver": 1})
    with contextlib.suppress(KeyboardInterrupt):
        for line in sys.stdin.buffer:
            if line.strip():
                _say(driver.answer(line))


if __name__ == "__main__":
    _main()
