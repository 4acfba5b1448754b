"""Between events and the messages of a transport: the two content modes, and plain messages."""

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from msgspec import Struct

from .event import Event, Invalid, Plain, from_attributes, from_json

STRUCTURED_TYPE = "application/cloudevents+json"
_FORMAT_PREFIX = "application/cloudevents"
# On an unwrapped message, which has no id by which a loop would show.
_WRAPPINGS_HEADER = "tbus-wrappings"
_UNQUOTED = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in '"%')
_QUOTED_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_FIT_CONTENT_TYPE = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")  # 255 bytes is AMQP's limit
_MOST_HEADER_CHARACTERS = 4096  # a proxy or a broker may refuse more
_MOST_HEADERS = 64
_LONGEST_NAME = 128


@dataclass(slots=True)
class Message:
    """What a transport carries."""

    body: bytes
    content_type: str | None = None
    headers: Sequence[tuple[str, str]] = ()
    topic: str | None = None  # on which it arrived


class Wrap(Struct, frozen=True, forbid_unknown_fields=True):
    """The attributes of the events that plain messages become."""

    type: str
    source: str
    datacontenttype: str | None = None

    def event_of(self, message: Message) -> Event:
        attributes = {
            "specversion": "1.0",
            "id": str(uuid.uuid4()),
            "source": self.source,
            "type": self.type,
            "time": datetime.now(UTC).isoformat(),
        }
        if message.topic:
            attributes["subject"] = message.topic
        if content_type := message.content_type or self.datacontenttype:
            attributes["datacontenttype"] = content_type
        count = dict(message.headers).get(_WRAPPINGS_HEADER, "")
        wrappings = int(count[:9]) if count.isdecimal() else 0
        return Event(attributes, message.body, wrappings=wrappings)


@dataclass(frozen=True)
class Binding:
    """How a transport with headers carries attributes in them."""

    prefixes: tuple[str, ...]  # the first is written, and all are read
    is_percent_encoded: bool = False
    has_content_type: bool = True  # if not, datacontenttype is a header like the others

    def read(self, message: Message) -> Iterator[tuple[str, str]]:
        for header, value in message.headers:
            for prefix in self.prefixes:
                if prefix and header.lower().startswith(prefix):
                    yield header[len(prefix) :].lower(), self._unquoted(value)
                elif not prefix and header.isalnum():
                    yield header, value

    def write(self, event: Event) -> Message | None:
        """None if binary mode would alter the event, or might be refused for its headers."""
        attributes, content_type = dict(event.attributes), event.content_type
        if content_type and not _is_fit(content_type):
            return None
        if self.has_content_type:
            attributes.pop("datacontenttype", None)
        elif content_type:
            attributes["datacontenttype"], content_type = content_type, None
        if self.is_percent_encoded:
            attributes = {name: quote(value, _UNQUOTED) for name, value in attributes.items()}
        headers = [(self.prefixes[0] + name, value) for name, value in attributes.items()]
        text = "".join([name + value for name, value in headers])
        is_small = len(text) <= _MOST_HEADER_CHARACTERS and len(headers) <= _MOST_HEADERS
        if is_small and text.isprintable() and max(map(len, attributes)) <= _LONGEST_NAME:
            return Message(event.data, content_type, headers)
        return None

    def _unquoted(self, value: str) -> str:
        if not self.is_percent_encoded:
            return value
        if match := _QUOTED_STRING.fullmatch(value):
            value = re.sub(r"\\(.)", r"\1", match[1])
        return unquote(value, errors="surrogateescape")


def decode(message: Message, binding: Binding | None, wrap: Wrap | None) -> Event:
    """Raises Invalid."""
    if (message.content_type or "").lower().startswith(_FORMAT_PREFIX):
        return from_json(message.body)
    if binding and message.headers:
        pairs = list(binding.read(message))
        if "specversion" in (attributes := dict(pairs)):
            if len(set(pairs)) > len(attributes):
                raise Invalid("its headers give an attribute two values")
            if message.content_type and (
                binding.has_content_type or "datacontenttype" not in attributes
            ):
                attributes["datacontenttype"] = message.content_type
            return _in_unicode(from_attributes(attributes, message.body))
    try:
        return from_json(message.body)
    except Plain:
        if wrap is None:
            raise
        return _in_unicode(wrap.event_of(message))


def encode(event: Event, binding: Binding | None, mode: str | None) -> Message:
    """Without a `mode`, the event keeps the one in which it came."""
    is_binary = mode == "binary" or (mode is None and event.structured is None)
    if is_binary and binding and (message := binding.write(event)):
        return message
    return Message(event.to_json(), STRUCTURED_TYPE)


def unwrapped(event: Event) -> Message:
    content_type = event.content_type
    if content_type and not _FIT_CONTENT_TYPE.fullmatch(content_type):
        content_type = None
    return Message(event.data, content_type, [(_WRAPPINGS_HEADER, str(event.wrappings + 1))])


def _is_fit(content_type: str) -> bool:
    """An event whose data is an event would be taken for that one."""
    is_event = content_type.lower().startswith(_FORMAT_PREFIX)
    return not is_event and _FIT_CONTENT_TYPE.fullmatch(content_type) is not None


def _in_unicode(event: Event) -> Event:
    try:
        "".join(event.attributes.values()).encode()
    except UnicodeEncodeError:
        raise Invalid("an attribute of it is not UTF-8") from None
    return event
