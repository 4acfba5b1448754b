"""Topics and services that know the types of their values."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NoReturn, TypeVar, get_args

from tbus.common.text import printable
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX

from .errors import InvalidPayload
from .json_types import Mismatch, reader_for

T = TypeVar("T")
RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")


@dataclass(frozen=True)
class Serializer(Generic[T]):
    """How values become payloads, and payloads values."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


def _encode(value: Any) -> bytes:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidPayload(f"the value cannot be sent as JSON: {error}") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no number")


def _decode(payload: bytes) -> Any:
    try:
        return json.loads(payload.decode("utf-8-sig"), parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        if payload.startswith(NO_RESULT_PREFIX.encode()):
            raise InvalidPayload(printable(payload.decode(errors="replace"), 400)) from None
        raise InvalidPayload(f"the payload is not JSON: {error}") from None


JSON: Serializer[Any] = Serializer(_encode, _decode)


def _raw(value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InvalidPayload(f"the value must be bytes, not {type(value).__name__}")
    return bytes(value)


def _checked(serializer: Serializer[T], owner: object, position: int) -> Serializer[Any]:
    """Make the default serializer check the type in `Topic[...]` or `Service[...]`, if any."""
    types = get_args(getattr(owner, "__orig_class__", None))
    if serializer is not JSON or not types:
        return serializer
    if types[position] is bytes:
        return Serializer(_raw, bytes)
    read = reader_for(types[position])

    def decode(payload: bytes) -> Any:
        try:
            return read(_decode(payload))
        except Mismatch as error:
            raise InvalidPayload(str(error)) from None

    def encode(value: Any) -> bytes:
        decode(payload := _encode(value))
        return payload

    return Serializer(encode, decode)


# These are not frozen, because typing notes their type arguments in an attribute.


@dataclass(unsafe_hash=True)
class Topic(Generic[T]):
    """A topic whose messages are `T`, for a client's `publish` and `listen`."""

    name: str
    serializer: Serializer[T] = JSON

    @cached_property
    def _values(self) -> Serializer[T]:
        return _checked(self.serializer, self, 0)


@dataclass(unsafe_hash=True)
class Service(Generic[RequestT, ResponseT]):
    """A topic whose requests get responses, for a client's `call` and `serve`."""

    name: str
    request: Serializer[RequestT] = JSON
    response: Serializer[ResponseT] = JSON

    @cached_property
    def _requests(self) -> Serializer[RequestT]:
        return _checked(self.request, self, 0)

    @cached_property
    def _responses(self) -> Serializer[ResponseT]:
        return _checked(self.response, self, 1)
