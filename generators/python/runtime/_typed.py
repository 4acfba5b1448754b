"""Topics and services that know the types of their values."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")


@dataclass(frozen=True)
class Serializer(Generic[T]):
    """How values become payloads, and payloads values."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


JSON: Serializer[Any] = Serializer(
    lambda value: json.dumps(value, separators=(",", ":")).encode(), json.loads
)


@dataclass(frozen=True)
class Topic(Generic[T]):
    """A topic whose messages are `T`, for a client's `publish` and `listen`."""

    name: str
    serializer: Serializer[T] = JSON


@dataclass(frozen=True)
class Service(Generic[RequestT, ResponseT]):
    """A topic whose requests get responses, for a client's `call` and `serve`."""

    name: str
    request: Serializer[RequestT] = JSON
    response: Serializer[ResponseT] = JSON
