"""The part of the stubs that no service file changes.

A filter can only end in a wildcard, so `a/{x}/b` is subscribed as `a/#`, and the other levels are
compared here. Several declared topics can then have one filter, for which a client has one handler.
That handler is a `_Dispatcher`.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .client import (
    LEVEL_SEPARATOR,
    SHARE_PREFIX,
    SYSTEM_TOPIC_PREFIX,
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
        if (
            WILDCARD in value
            or (LEVEL_SEPARATOR in value and level != WILDCARD)
            or (at == 0 and value.startswith(SYSTEM_TOPIC_PREFIX))
        ):
            raise InvalidTopic(f"{level} in {declared!r} cannot be {value!r}")
        levels[at] = value
    return LEVEL_SEPARATOR.join(levels)


def _parameters(declared: str, topic: str) -> list[str] | None:
    """Their values in `topic`, or None if it is another topic."""
    wanted = declared.split(LEVEL_SEPARATOR)
    levels = topic.split(LEVEL_SEPARATOR, len(wanted) - (wanted[-1] == WILDCARD))
    if len(levels) != len(wanted) or topic.startswith(SYSTEM_TOPIC_PREFIX):
        return None
    values = []
    for expected, level in zip(wanted, levels, strict=True):
        if _is_parameter(expected):
            values.append(level)
        elif level != expected:
            return None
    return values


@dataclass(frozen=True)
class Route:
    """A handler for a declared topic or service. Give it to a stub's `subscribe`."""

    name: str
    declared: Topic[Any] | Service[Any, Any]
    topic_filter: str
    handler: Callable[..., object]

    def _subscription(self, group: str | None) -> str:
        if group is None:
            return self.topic_filter
        if not group or LEVEL_SEPARATOR in group:
            raise InvalidTopic(f"a group cannot be {group!r}")
        # Or a member that has only another route with this filter would be given our work.
        own = f".{self.name}" if self.topic_filter.endswith(WILDCARD) else ""
        return f"{SHARE_PREFIX}{group}{own}{LEVEL_SEPARATOR}{self.topic_filter}"

    def _run(self, payload: bytes, parameters: Sequence[str]) -> object:
        declared = self.declared
        taken = declared.request if isinstance(declared, Service) else declared.serializer
        value = taken.decode(payload)  # None if the payload is declared to have no value
        result = self.handler(*parameters) if value is None else self.handler(value, *parameters)

        async def later() -> bytes | None:
            assert inspect.isawaitable(result)
            return self._response(await result)

        return later() if inspect.isawaitable(result) else self._response(result)

    def _response(self, result: object) -> bytes | None:
        return self.declared.response.encode(result) if isinstance(self.declared, Service) else None


def route(
    name: str,
    declared: Topic[Any] | Service[Any, Any],
    handler: Callable[..., object],
    *values: str | None,
) -> Route:
    if not callable(handler):
        raise TypeError(f"a handler must be callable, not {type(handler).__name__}")
    return Route(name, declared, _filter(declared.name, values), handler)


class _Dispatcher:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}  # by declared topic

    @property
    def answers(self) -> bool:
        """One that only listens must not keep a request from its service, or from the store."""
        return any(isinstance(each.declared, Service) for each in [*self.routes.values()])

    def __call__(self, message: Message) -> object:
        for each in [*self.routes.values()]:  # another thread may subscribe meanwhile
            if (parameters := _parameters(each.declared.name, message.topic)) is not None:
                return each._run(message.payload, parameters)
        return None


_Changes = dict[str, _Dispatcher | None]  # by filter; None: unsubscribe


def _changed(client: object, routes: Iterable[Route], group: str | None, *, add: bool) -> _Changes:
    """Adds or removes routes, and gives the subscriptions that have to follow."""
    # All stubs on a client share these. Each lives for as long as its subscription holds it.
    dispatchers = vars(client).setdefault("_stub_dispatchers", WeakValueDictionary())
    changed: _Changes = {}
    # Narrow filters come first, or a wide one would fetch their stored messages and drop them.
    for each in sorted(routes, key=lambda each: _width(each.topic_filter)):
        name = each._subscription(group)
        dispatcher = changed[name] = dispatchers.setdefault(name, _Dispatcher())
        if add:
            dispatcher.routes[each.declared.name] = each
        elif dispatcher.routes.keys() <= {each.declared.name}:
            del dispatchers[name]  # its route stays, for the work that a group has been given
            changed[name] = None
        else:
            dispatcher.routes.pop(each.declared.name, None)
    return changed


def _width(topic_filter: str) -> tuple[bool, int]:
    return topic_filter.endswith(WILDCARD), -len(topic_filter)


class Subscriber:
    def __init__(self, client: TBusClient) -> None:
        self.client = client

    def subscribe(self, *routes: Route, group: str | None = None) -> None:
        """Start these routes. The clients of one `group` share the work."""
        self._follow(_changed(self.client, routes, group, add=True))

    def unsubscribe(self, *routes: Route, group: str | None = None) -> None:
        self._follow(_changed(self.client, routes, group, add=False))

    def _follow(self, changes: _Changes) -> None:
        engine = self.client._engine
        for name, dispatcher in changes.items():
            if dispatcher:
                engine.block(engine.subscribe(name, dispatcher, answers=dispatcher.answers))
            else:
                self.client.unsubscribe(name)


class AsyncSubscriber:
    def __init__(self, client: AsyncTBusClient) -> None:
        self.client = client

    async def subscribe(self, *routes: Route, group: str | None = None) -> None:
        """Start these routes. The clients of one `group` share the work."""
        await self._follow(_changed(self.client, routes, group, add=True))

    async def unsubscribe(self, *routes: Route, group: str | None = None) -> None:
        await self._follow(_changed(self.client, routes, group, add=False))

    async def _follow(self, changes: _Changes) -> None:
        engine = self.client._engine
        for name, dispatcher in changes.items():
            if dispatcher:
                await engine.run(engine.subscribe(name, dispatcher, answers=dispatcher.answers))
            else:
                await self.client.unsubscribe(name)
