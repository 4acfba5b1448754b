"""Telling a client which of its subscriptions a PUBLISH is for (SUB-12)."""

from collections.abc import Iterable

from .. import wire
from .connection import Connection

_ESCAPES = {
    ord(each): f"%{ord(each):02X}"
    for each in ("%", wire.WILDCARD, wire.LEVEL_SEPARATOR, wire.LABEL_SEPARATOR)
}


def wants_labels(client: Connection) -> bool:
    return wire.LABELS_FILTER in client.filters


def labelled(topic: str, filters: Iterable[str]) -> str:
    """The topic of a PUBLISH that is for these filters of extensions, and for no others."""
    label = wire.LABEL_SEPARATOR.join(each.translate(_ESCAPES) for each in filters)
    return f"{wire.LABEL_PREFIX}{label}{wire.LEVEL_SEPARATOR}{topic}"
