"""The part of the stubs that no service file changes.

A declared topic has its parameters last, and all that lies under its other levels is its own. So
each route is one subscription of the client, such as `a/b/#` for `a/b/{x}`.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .client import (
    LEVEL_SEPARATOR,
    SHARE_PREFIX,
    WILDCARD,
    AsyncTBusClient,
    InvalidPayload,
    InvalidTopic,
    Message,
    Serializer,
    TBusClient,
)
from .client import Service as Service
from .client import Topic as Topic
from .runtime import InvalidPacket, MalformedPacket

T = TypeVar("T")
DeclaredT = TypeVar("DeclaredT", bound=Topic[Any] | Service[Any, Any])


def serializer(encode: Callable[[T], bytes], decode: Callable[[bytes], T]) -> Serializer[T]:
    """A payload's two functions, raising the client's error."""

    def checked(function: Callable[[Any], Any], argument: object) -> Any:
        try:
            return function(argument)
        except (InvalidPacket, MalformedPacket) as error:
            raise InvalidPayload(str(error)) from None

    return Serializer(lambda value: checked(encode, value), lambda data: checked(decode, data))


def filled(declared: DeclaredT, *values: str) -> DeclaredT:
    """The topic or service with these values for its parameters."""
    if None in values:
        raise TypeError(f"a parameter of {declared.name!r} must be str, not None")
    return replace(declared, name=_filter(declared.name, values))


def _is_parameter(level: str) -> bool:
    return level == WILDCARD or level.startswith("{")


def _filter(declared: str, values: Iterable[str | None]) -> str:
    """It ends in a wildcard at the first parameter that has no value."""
    levels, given = declared.split(LEVEL_SEPARATOR), iter(values)
    for at, level in enumerate(levels):
        if not _is_parameter(level):
            continue
        if (value := next(given)) is None:
            if any(each is not None for each in given):
                raise InvalidTopic(f"in {declared!r}, a later parameter needs {level} as well")
            return LEVEL_SEPARATOR.join([*levels[:at], WILDCARD])
        if not isinstance(value, str):
            raise TypeError(f"{level} in {declared!r} must be str, not {type(value).__name__}")
        if WILDCARD in value or (LEVEL_SEPARATOR in value and level != WILDCARD):
            raise InvalidTopic(f"{level} in {declared!r} cannot be {value!r}")
        levels[at] = value
    return LEVEL_SEPARATOR.join(levels)


def _parameters(declared: str, topic: str) -> list[str]:
    """Their values in `topic`, which the filter of `declared` has matched."""
    wanted = declared.split(LEVEL_SEPARATOR)
    levels = topic.split(LEVEL_SEPARATOR, len(wanted) - (wanted[-1] == WILDCARD))
    if len(levels) != len(wanted):
        raise InvalidPayload(f"the topic has the wrong number of levels for {declared!r}")
    return [level for level, name in zip(levels, wanted, strict=True) if _is_parameter(name)]


@dataclass(frozen=True)
class Route:
    """A handler for a declared topic or service. Give it to a stub's `subscribe`."""

    declared: Topic[Any] | Service[Any, Any]
    topic_filter: str
    handler: Callable[..., object]

    def _subscription(self, group: str | None) -> str:
        if group is None:
            return self.topic_filter
        if not group or LEVEL_SEPARATOR in group:
            raise InvalidTopic(f"a group cannot be {group!r}")
        return f"{SHARE_PREFIX}{group}{LEVEL_SEPARATOR}{self.topic_filter}"

    @property
    def _answers(self) -> bool:
        """One that only listens must not keep a request from its service, or from the store."""
        return isinstance(self.declared, Service)

    def _run(self, message: Message) -> object:
        declared = self.declared
        parameters = _parameters(declared.name, message.topic)
        taken = declared.request if isinstance(declared, Service) else declared.serializer
        value = taken.decode(message.payload)  # None if it is declared to have no value
        result = self.handler(*parameters) if value is None else self.handler(value, *parameters)

        async def later() -> bytes | None:
            assert inspect.isawaitable(result)
            return self._response(await result)

        return later() if inspect.isawaitable(result) else self._response(result)

    def _response(self, result: object) -> bytes | None:
        return self.declared.response.encode(result) if isinstance(self.declared, Service) else None


def route(
    declared: Topic[Any] | Service[Any, Any],
    handler: Callable[..., object],
    *values: str | None,
) -> Route:
    if not callable(handler):
        raise TypeError(f"a handler must be callable, not {type(handler).__name__}")
    return Route(declared, _filter(declared.name, values), handler)


class Subscriber:
    def __init__(self, client: TBusClient) -> None:
        self.client = client

    def subscribe(self, *routes: Route, group: str | None = None) -> None:
        """Start these routes. The clients of one `group` share the work."""
        for each in routes:
            self.client.on_message(each._subscription(group), each._run, answers=each._answers)

    def unsubscribe(self, *routes: Route, group: str | None = None) -> None:
        for each in routes:
            self.client.unsubscribe(each._subscription(group))


class AsyncSubscriber:
    def __init__(self, client: AsyncTBusClient) -> None:
        self.client = client

    async def subscribe(self, *routes: Route, group: str | None = None) -> None:
        """Start these routes. The clients of one `group` share the work."""
        for each in routes:
            topic_filter = each._subscription(group)
            await self.client.on_message(topic_filter, each._run, answers=each._answers)

    async def unsubscribe(self, *routes: Route, group: str | None = None) -> None:
        for each in routes:
            await self.client.unsubscribe(each._subscription(group))
