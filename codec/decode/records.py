"""Bytes as the records that `tbus-decode` prints."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from tbus.spec.protocol import Protocol, Sender

from ..conversation import Conversation
from ..loading import load
from ..plain import printed
from ..runtime import MalformedPacket

_CARRIED = "carried"  # the key for the packets in a frame
_SIDES: tuple[Sender, ...] = ("client", "server")


class Malformed(dict[str, Any]):
    """A class of its own, because a schema may have a field that is called "malformed"."""


class Carrier(dict[str, Any]):
    pass


def is_sound(records: Iterable[Any]) -> bool:
    return not any(
        isinstance(each, Malformed) or (isinstance(each, Carrier) and not is_sound(each[_CARRIED]))
        for each in records
    )


class Reader:
    """Reads what one connection has carried. Without a `sender`, it tries the client first."""

    def __init__(self, protocol: Protocol, sender: Sender | None = None) -> None:
        self.protocol = protocol
        self.has_guessed = False
        self._conversation = Conversation(protocol)
        self._senders = (sender,) if sender else _SIDES if protocol.sender else _SIDES[:1]

    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int:
        """As the first side has it, unless the data is one whole packet of the other."""
        codecs = [load(self._conversation.variants_of(by)[0]).CODEC for by in self._senders]
        for codec in codecs[1:]:
            with suppress(MalformedPacket):
                if codec.frame_end(data, start) == len(data):
                    return len(data)
        end: int = codecs[0].frame_end(data, start)
        return end

    def would_read(self, data: bytes) -> bool:
        return any(
            is_sound(self._records(copy(self._conversation), data, by)) for by in self._senders
        )

    def read(self, data: bytes) -> list[Any]:
        """Up to the first malformed packet, where a peer too would stop."""
        readings = [list(self._records(self._conversation, data, each)) for each in self._senders]
        sound = [each for each in readings if is_sound(each)]
        self.has_guessed |= len(sound) > 1 and sound[0] != sound[1]
        return sound[0] if sound else max(readings, key=len)

    def _records(self, conversation: Conversation, data: bytes, sender: Sender) -> Iterator[Any]:
        at = 0
        try:
            while (start := at) < len(data):
                try:
                    variant, packet, at = conversation.decode_at(data, start, sender)
                except MalformedPacket:
                    if not self._opens_connection(data, start):
                        raise
                    conversation.possible = list(self.protocol.variants)
                    variant, packet, at = conversation.decode_at(data, start, sender)
                yield _record(variant, packet, data, start, at)
        except MalformedPacket as error:
            yield Malformed(malformed=error.why, offset=error.offset, field=error.field)

    def _opens_connection(self, data: bytes, start: int) -> bool:
        """Whether some version reads it as its handshake, such as a CONNECT."""
        for variant in self.protocol.variants:
            if variant.handshake and variant.variant and not variant.sender:
                codec = load(variant).CODEC
                with suppress(MalformedPacket):
                    packet, _ = codec.decode_at(data, start)
                    if packet.NAME == codec.decode(variant.handshake[0]).NAME:
                        return True
        return False


def _record(protocol: Protocol, packet: Any, data: bytes, start: int, end: int) -> Any:
    record = printed(protocol, packet, data, start, end)
    for (message, member), inner in protocol.carries.items():
        if message == packet.NAME:
            return Carrier(record, carried=Reader(inner).read(getattr(packet, member)))
    return record
