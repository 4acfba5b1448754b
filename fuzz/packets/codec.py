"""What this package needs of a protocol's rendered codec."""

from typing import Any, Protocol


class Codec(Protocol):
    def encode(self, packet: Any, /) -> bytes: ...

    def decode(self, data: bytes, /) -> Any: ...
