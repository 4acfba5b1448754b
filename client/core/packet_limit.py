"""The largest packet that the broker takes, as far as that is known (WIRE-7)."""

import re
from typing import NamedTuple, Self

from tbus.codec import wire

from ..errors import InvalidPayload

_STATEMENT = re.compile(rf"(?<!\S){re.escape(wire.MAX_PACKET_REASON)}([1-9][0-9]{{0,17}})(?!\S)")


class PacketLimit(NamedTuple):
    size: int
    words: str

    @classmethod
    def of(cls, option: int | None, stated: int | None) -> Self:
        if stated and stated <= (option or stated):
            return cls(stated, f"the broker's limit of {stated} (--max-packet)")
        if option:
            return cls(option, f"the client's limit of {option} (max_packet)")
        usual = wire.DEFAULT_MAX_PACKET
        return cls(usual, f"the usual limit of {usual} (for a larger one, set max_packet)")

    def check(self, frame: bytes) -> bytes:
        if len(frame) > self.size:
            raise InvalidPayload(self.excess(len(frame)))
        return frame

    def excess(self, size: int) -> str:
        return f"a packet of {size} bytes is over {self.words}"


def stated_in(connack: wire.Connack) -> int | None:
    match = _STATEMENT.search(connack.reason_string or "")
    return int(match[1]) if match else None
