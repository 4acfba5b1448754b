"""The constants of shared memory, and the offer by which a client finds it."""

import os
import re
import struct
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

LOCAL_TOPIC = "$SYS/local"  # carries tickets and envelopes
OFFER_PREFIX = "local="
CHANNEL_SUFFIX = ".local"  # so that no offer can send a client to another service's socket
TICKET_BYTES = 16
SMALLEST_SHARED_BYTES = 256 << 10
MOST_SKIPPED_DESCRIPTORS = 64
# What a generated client's process holds at most. It copies further payloads as they come.
CLIENT_MOST_PAYLOADS = 64
CLIENT_MOST_BYTES = 256 << 20
# An envelope begins with the descriptor's number and the payload's size, in every dialect alike.
ENVELOPE = struct.Struct(">II")

_OFFER = re.compile(rf"{OFFER_PREFIX}([0-9]{{1,10}}):([@/]\S*{re.escape(CHANNEL_SUFFIX)})")


class Offer(NamedTuple):
    """LOCAL-1."""

    user: int
    socket: str  # a path, or a zero byte and an abstract name

    def __str__(self) -> str:
        name = os.fsencode(self.socket).replace(b"\0", b"@")
        return f"{OFFER_PREFIX}{self.user}:{quote(name, '/@')}"

    @classmethod
    def among(cls, reason_string: str | None) -> "Offer | None":
        for found in filter(None, map(_OFFER.fullmatch, (reason_string or "").split(" "))):
            name = os.fsdecode(unquote_to_bytes(found[2]))
            return cls(int(found[1]), re.sub("^@", "\0", name))
        return None
