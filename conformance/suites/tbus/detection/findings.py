"""What a broker has shown of its dialect, and how far that can be trusted."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from tbus.spec import Dialect
from tbus.spec.protocols.tbus.dialect_file import dialect_from
from tbus.spec.protocols.tbus.protocol import tbus

BYTE_ORDER = "byte_order"
VARINT_ORDER = "varint_order"
CONNECT_PROPERTIES = "connect_properties"
SUBSCRIBE_PROPERTIES = "subscribe_properties"
SEPARATOR = "destination_separator"
TIMEOUT = "Timeout"
DESTINATION = "ResponseDestination"
PACKET_ID = "PacketId"
SERVER_REFERENCE = "ServerReference"
REASON_STRING = "ReasonString"
MESSAGE_ID = "MessageId"
TOPIC = "Topic"
STATE = "RequestState"

ALL_IDS = range(0x100)
_SHOWN_TO_NEIGHBOURS = {SEPARATOR, SERVER_REFERENCE, MESSAGE_ID, TOPIC, STATE}


class Findings:
    """Values by key of the dialect file. A broker that shows two values has a fault."""

    def __init__(self, assumed: Dialect) -> None:
        self.assumed_ids = {each.field.title: each.id for each in tbus(assumed).schema.entries}
        self._settings = {k: v for k, v in asdict(assumed).items() if k != "property_ids"}
        self.assumed: dict[str, Any] = self._settings | self.assumed_ids
        self.guessed_separator: str | None = None
        self._seen: dict[str, set[Any]] = defaultdict(set)
        self._doubted: set[str] = set()

    def see(self, key: str, value: object) -> None:
        self._seen[key].add(value)

    def doubt(self, key: str) -> None:
        """The broker does not keep to the value that was seen."""
        self._doubted.add(key)

    def was_seen(self, key: str) -> bool:
        return bool(self._seen[key])

    def has(self, key: str) -> bool:
        """Whether the key was observed, and nothing speaks against its value."""
        seen = self._seen[key]
        if len(seen) != 1 or key in self._doubted:
            return False
        if key in self._settings or seen == {self.assumed[key]}:
            return True
        return not any(seen == self._seen[other] for other in self.assumed_ids if other != key)

    def __getitem__(self, key: str) -> Any:
        return next(iter(self._seen[key])) if self.has(key) else self.assumed[key]

    def differs(self, key: str) -> bool:
        return bool(self[key] != self.assumed[key])

    def differences(self) -> list[str]:
        return [key for key in self.assumed if self.differs(key)]

    def taken_ids(self) -> set[int]:
        return {self[name] for name in self.assumed_ids if self.has(name)}

    def ids(self) -> dict[str, int]:
        """An id for each property, and no two alike."""
        ids = {name: self[name] for name in self.assumed_ids}
        taken = self.taken_ids()
        spare = (each for each in reversed(ALL_IDS) if each not in ids.values())
        return {
            name: next(spare) if value in taken and not self.has(name) else value
            for name, value in ids.items()
        }

    def dialect(self) -> Dialect:
        settings = {key: self[key] for key in self._settings}
        if self.guessed_separator and not self.has(SEPARATOR):
            settings[SEPARATOR] = self.guessed_separator
        return dialect_from({**settings, "property_ids": self.ids()})

    def notes(self, *, disruptive: bool) -> dict[str, str]:
        return {key: self._note(key, disruptive) for key in self.assumed if not self.has(key)}

    def _note(self, key: str, disruptive: bool) -> str:
        if self.was_seen(key) or key in self._doubted:
            return "not observed: the broker contradicts itself"
        note = "not observed"
        if key == SEPARATOR and self.guessed_separator:
            note += ", but guessed from a local request"
        if key in _SHOWN_TO_NEIGHBOURS and not disruptive:
            note += "; --disruptive would help"
        return note
