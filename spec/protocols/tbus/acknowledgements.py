"""Which packet answers which, by what rule, and how soon."""

from typing import NamedTuple

from .constants import PING_SECONDS, REPLY_SECONDS


class Acknowledged(NamedTuple):
    packet: str
    answer: str
    rule: str
    seconds: int
    is_forwarded: bool = False  # a broker sends the packet too, to its neighbours


HANDSHAKE = Acknowledged("CONNECT", "CONNACK", "CONN-1", REPLY_SECONDS)
ACKNOWLEDGED = (
    HANDSHAKE,
    Acknowledged("SUBSCRIBE", "SUBACK", "SUB-1", REPLY_SECONDS, is_forwarded=True),
    Acknowledged("UNSUBSCRIBE", "UNSUBACK", "SUB-6", REPLY_SECONDS),
    Acknowledged("PINGREQ", "PINGRESP", "CONN-7", PING_SECONDS),
)
