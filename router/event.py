"""A CloudEvent, and its JSON format.

The SDK judges whether attributes are valid, but does not carry the event: it would cut a time to
microseconds, add one that is missing, and write numbers anew. Here attributes stay strings and data
stays bytes, and an event that came as JSON leaves as the same JSON.
"""

import base64
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from cloudevents.core.exceptions import CloudEventValidationError
from cloudevents.core.v1.event import CloudEvent
from msgspec import DecodeError, Raw, json

from tbus.common.text import quote

JSON_TYPE = "application/json"

_TIME = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?"
    r"(Z|[+-]\d\d:\d\d)",
    re.ASCII | re.IGNORECASE,
)
_ANY_TIME = datetime.now(UTC)
_JSON_MEDIA = re.compile(r"[^;/]+/([^;]+\+)?json\s*(;|$)", re.IGNORECASE)
_TEXT_MEDIA = re.compile(r'(text/[^;]+|[^;]+[/+]xml)\s*(;\s*charset="?utf-8"?)?$', re.IGNORECASE)
_QUOTE = ord('"')
_members_of = json.Decoder(dict[str, Raw]).decode


class Invalid(ValueError):
    """A message is not a valid CloudEvent."""


class Plain(Invalid):
    """Nor does it claim to be one, so it may be wrapped."""


@dataclass(slots=True)
class Event:
    attributes: dict[str, str]  # each as its canonical string
    data: bytes = b""  # as binary mode sends it
    structured: bytes | None = None  # the JSON that it came as
    implied_type: str | None = None  # of its data, in the JSON format without a datacontenttype
    wrappings: int = 0  # how often its data has been wrapped on the way here

    @property
    def content_type(self) -> str | None:
        return self.attributes.get("datacontenttype", self.implied_type)

    def to_json(self) -> bytes:
        if self.structured is not None:
            return self.structured
        return json.encode({**self.attributes, **self._data_member()})

    def _data_member(self) -> Mapping[str, object]:
        if not self.data:
            return {}
        media = self.content_type or ""
        try:
            if _JSON_MEDIA.match(media):
                json.decode(self.data.decode(), type=Raw)
                return {"data": Raw(self.data)}
            if _TEXT_MEDIA.match(media):
                return {"data": self.data.decode()}
        except (ValueError, DecodeError, RecursionError):
            pass  # it is not what its type says, and only Base64 keeps it as it is
        return {"data_base64": self.data}


def from_attributes(attributes: dict[str, str], data: bytes) -> Event:
    if attributes.get("specversion") == "0.3":
        _upgrade(attributes, "1.0")
    _validate(attributes)
    return Event(attributes, data)


def from_json(text: bytes) -> Event:
    text = text.removeprefix(b"\xef\xbb\xbf")
    try:
        members = _members_of(text if text.isascii() else text.decode())
    except (ValueError, DecodeError, RecursionError):
        raise Plain("it is not a JSON object in UTF-8") from None
    if "specversion" not in members:
        raise Plain("it has no specversion")
    try:
        if _canonical("specversion", members["specversion"]) == "0.3":
            text = _upgrade_json(members)
        return _from_members(members, text)
    except DecodeError as error:
        raise Invalid(str(error)) from None


def _from_members(members: dict[str, Raw], text: bytes) -> Event:
    data, encoded = members.pop("data", None), members.pop("data_base64", None)
    attributes = {
        name: value for name, raw in members.items() if (value := _canonical(name, raw)) is not None
    }
    _validate(attributes)
    event = Event(attributes, b"", text)
    if encoded is not None and bytes(encoded) != b"null":
        if data is not None and bytes(data) != b"null":
            raise Invalid("it has both data and data_base64")
        try:
            event.data = base64.b64decode(json.decode(encoded, type=str), validate=True)
        except (ValueError, DecodeError):
            raise Invalid("its data_base64 is not Base64") from None
    elif data is not None:
        event.data, event.implied_type = bytes(data), JSON_TYPE
        is_string = event.data[0] == _QUOTE or event.data == b"null"
        if is_string and not _JSON_MEDIA.match(event.content_type or ""):
            event.data = (json.decode(data) or "").encode()
    return event


def _canonical(name: str, raw: Raw) -> str | None:
    """None for a null, which stands for an absent attribute."""
    text = bytes(raw)
    if text[0] == _QUOTE:
        value: str = json.decode(text)
        return value
    if text == b"null":
        return None
    if name in _STRINGS or text[0] in b"[{":
        kinds = "a string" if name in _STRINGS else "a string, a number or a boolean"
        raise Invalid(f"its attribute {quote(name)} is not {kinds}")
    return text.decode()


_STRINGS = frozenset(
    ("specversion", "id", "source", "type", "datacontenttype", "dataschema", "subject", "time")
)


def _upgrade(attributes: dict[str, Any], version: object) -> None:
    attributes["specversion"] = version
    if "schemaurl" in attributes and "dataschema" not in attributes:
        attributes["dataschema"] = attributes.pop("schemaurl")


def _upgrade_json(members: dict[str, Raw]) -> bytes:
    _upgrade(members, Raw(b'"1.0"'))
    if bytes(members.get("datacontentencoding", b"")).lower() == b'"base64"' and "data" in members:
        del members["datacontentencoding"]
        members["data_base64"] = members.pop("data")
    for name in members.keys() - _STRINGS - {"data"}:
        if (text := bytes(members[name]))[0] in b"[{":  # 1.0 has no such attributes
            members[name] = Raw(json.encode(text.decode()))
    return json.encode(members)


def _validate(attributes: dict[str, str]) -> None:
    if "time" in attributes and not _TIME.fullmatch(attributes["time"]):
        raise Invalid("its time is not an RFC 3339 timestamp")
    if attributes.get("specversion") != "1.0" or "" in attributes.values():
        _ask_the_sdk(attributes)
    else:  # of the other values, it asks only that they are not empty
        _check_names(tuple(attributes))


@functools.lru_cache(maxsize=64)
def _check_names(names: tuple[str, ...]) -> None:
    _ask_the_sdk(dict.fromkeys(names, "1.0"))


def _ask_the_sdk(attributes: dict[str, str]) -> None:
    try:
        CloudEvent({"id": "", "specversion": "", **attributes, "time": _ANY_TIME})
    except CloudEventValidationError as error:
        raise Invalid("; ".join(str(faults[0]) for faults in error.errors.values())) from None
