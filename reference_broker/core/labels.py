"""Telling a client which of its subscriptions a PUBLISH is for (SUB-12)."""

from collections.abc import Iterable
from urllib.parse import unquote

from tbus.codec import wire

from .connection import Connection

_ESCAPES = {
    ord(each): f"%{ord(each):02X}"
    for each in ("%", wire.WILDCARD, wire.LEVEL_SEPARATOR, wire.LABEL_SEPARATOR)
}


def wants_labels(client: Connection) -> bool:
    return wire.LABELS_FILTER in client.filters


def labelled(topic: str, filters: Iterable[str], *, for_plain: bool = True) -> str:
    """The topic of a PUBLISH that is for these filters of extensions, and for no others."""
    entries = [] if for_plain else [""]
    label = wire.LABEL_SEPARATOR.join(entries + [each.translate(_ESCAPES) for each in filters])
    return f"{wire.LABEL_PREFIX}{label}{wire.LEVEL_SEPARATOR}{topic}"


def unlabelled(topic: str) -> tuple[str, list[str] | None]:
    """The topic itself, and the filters of its label if it has one."""
    if not topic.startswith(wire.LABEL_PREFIX):
        return topic, None
    label, _, topic = topic.removeprefix(wire.LABEL_PREFIX).partition(wire.LEVEL_SEPARATOR)
    return topic, [unquote(each) for each in label.split(wire.LABEL_SEPARATOR) if each]
