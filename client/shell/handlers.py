"""From the application's functions, plain or async, to handlers of a `Message`."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from tbus.codec.wire import WATCH_PREFIX

from ..core.inbox import Handler, Message
from ..core.topics import matches
from ..typed import RequestT, ResponseT, Service, Topic

T = TypeVar("T")


def checked(function: T) -> T:
    if not callable(function):
        raise TypeError(f"a handler must be callable, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler cannot be a generator function: calling one runs none of it")
    return function


def of_payloads(callback: Callable[[bytes], object]) -> Handler:
    checked(callback)
    return lambda message: callback(message.payload)


def watching(topic_filter: str, handler: Handler) -> Handler:
    checked(handler)

    def on_copy(copy: Message) -> object:
        message = watched(copy)
        if not matches(topic_filter, message.topic):
            return None  # a system topic, sent for another filter than `#`
        return handler(message)

    return on_copy


def watched(copy: Message) -> Message:
    """The message or request of which a watcher got this copy (SUB-10)."""
    topic, packet = copy.topic.removeprefix(WATCH_PREFIX), copy._packet
    return Message(replace(packet, topic=topic, request=packet.packet_id is not None))


def listening(topic: Topic[T], handler: Callable[[T], object]) -> Handler:
    checked(handler)
    decode = topic._values.decode
    return lambda message: _then(handler(decode(message.payload)), lambda _: None)


def serving(
    service: Service[RequestT, ResponseT],
    handler: Callable[[RequestT], Awaitable[ResponseT] | ResponseT],
) -> Handler:
    checked(handler)
    decode, encode = service._requests.decode, service._responses.encode
    return lambda message: _then(handler(decode(message.payload)), encode)


def _then(result: Any, function: Callable[[Any], object]) -> object:
    if not inspect.isawaitable(result):
        return function(result)

    async def later() -> object:
        return function(await result)

    return later()
