"""A dead letter: a message as it came, with why it went no further. It travels as a CloudEvent."""

import uuid
from datetime import UTC, datetime
from typing import Literal, Self

import msgspec

from tbus.common.text import printable

from .binding import Message
from .event import JSON_TYPE, Event, from_json

TYPE = "tbus.router.dead-letter"


class DeadLetter(msgspec.Struct, kw_only=True, omit_defaults=True):
    version: Literal[1]
    reason: str
    source: str = msgspec.field(name="from")
    to: str | None = None  # None if it was never routed
    topic: str | None = None
    content_type: str | None = None
    headers: list[tuple[str, str]] = []
    is_garbled: bool = False  # a header was not UTF-8, and is only spelled out here
    body: str | None = None
    body_base64: bytes = b""  # for a body that is not UTF-8

    @classmethod
    def of(cls, message: Message, source: str, to: str | None, reason: str) -> Self:
        letter = cls(
            version=1,
            reason=printable(reason, 1000),
            source=source,
            to=to,
            topic=message.topic and _text(message.topic),
            content_type=message.content_type and _text(message.content_type),
            headers=[(_text(name), _text(value)) for name, value in message.headers],
        )
        given = list(message.headers), message.content_type
        letter.is_garbled = (letter.headers, letter.content_type) != given
        try:
            letter.body = message.body.decode()
        except UnicodeDecodeError:
            letter.body_base64 = message.body
        return letter

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        """Raises ValueError."""
        event = from_json(line)
        try:
            return msgspec.json.decode(event.data, type=cls)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None

    @property
    def message(self) -> Message:
        body = self.body_base64 if self.body is None else self.body.encode()
        return Message(body, self.content_type, self.headers, self.topic)

    def to_event(self) -> Event:
        attributes = {
            "specversion": "1.0",
            "id": str(uuid.uuid4()),
            "source": "/tbus/router",
            "type": TYPE,
            "subject": self.source,
            "time": datetime.now(UTC).isoformat(),
            "datacontenttype": JSON_TYPE,
        }
        event = Event(attributes, msgspec.json.encode(self))
        event.structured = event.to_json()
        return event


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
