"""The ways in which a peer can end its connection."""

import asyncio
from typing import Literal, NamedTuple, Protocol

from tbus.codec import wire

from .session import Session

_BROKEN_PACKET = b"\x00\x00"  # no packet has type 0


class Connection(Protocol):
    closed: bool
    transport: asyncio.Transport

    def write(self, data: bytes) -> None: ...
    def half_close(self) -> None: ...
    def close(self, *, reset: bool = False) -> None: ...


class Ending(NamedTuple):
    story: str
    last_bytes: Literal[
        "", "disconnect", "body", "length", "ping", "broken", "trailing", "forbidden"
    ]
    # "fin" waits for the broker to close its side. "half" and "open" leave the socket open.
    socket: Literal["fin", "close", "reset", "half", "open"]
    subscribes_behind: bool = False  # in the same write, and then disconnects

    @property
    def is_orderly(self) -> bool:
        """Whether all that was sent before it reaches the broker, and has to be served."""
        is_plain = self.last_bytes in ("", "disconnect", "body", "length")
        return is_plain and self.socket != "reset" and not self.subscribes_behind


ENDINGS = {
    "disconnect": Ending("disconnects", "disconnect", "fin"),
    "close": Ending("closes its socket", "", "fin"),
    "reset": Ending("resets its socket", "", "reset"),
    "early-close": Ending("disconnects and closes its socket at once", "disconnect", "close"),
    "early-reset": Ending("disconnects and resets its socket", "disconnect", "reset"),
    "late-close": Ending("disconnects and leaves its socket open", "disconnect", "open"),
    "abrupt": Ending("closes its socket without waiting", "", "close"),
    "half-close": Ending("half-closes its socket", "", "half"),
    "mid-packet": Ending("closes its socket inside a packet", "body", "fin"),
    "mid-packet-reset": Ending("resets its socket inside a packet", "body", "reset"),
    "mid-length": Ending("closes its socket inside a length", "length", "close"),
    "unread": Ending("closes its socket with data unread", "ping", "close"),
    "broken": Ending("sends a malformed packet and closes its socket", "broken", "fin"),
    "broken-reset": Ending("sends a malformed packet and resets its socket", "broken", "reset"),
    "trailing": Ending("disconnects twice and pings", "trailing", "fin"),
    "subscribe-behind": Ending("disconnects and subscribes", "disconnect", "fin", True),
    "broken-subscribe": Ending("sends a malformed packet and subscribes", "broken", "fin", True),
    # Its DISCONNECT ends the connection on a broker that lets the packet pass (WIRE-6).
    "forbidden-open": Ending(
        "sends a CONNACK, subscribes, disconnects and leaves its socket open",
        "forbidden",
        "open",
        True,
    ),
}


def topic_behind(session: Session) -> str:
    """Apart from the script's topics, as a lenient broker may serve that SUBSCRIBE."""
    return session.topic("")[:-1] + "~behind"


def _last_bytes(session: Session, ending: Ending) -> bytes:
    encode = session.codec.encode
    disconnect = encode(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
    unfinished = encode(wire.Publish(topic=session.topic("unfinished"), payload=bytes(200)))
    behind = encode(wire.Subscribe(packet_id=1, topic_filter=topic_behind(session))) + disconnect
    return {
        "": b"",
        "disconnect": disconnect,
        "body": unfinished[:-100],
        "length": unfinished[:2],
        "ping": encode(wire.Pingreq()),
        "broken": _BROKEN_PACKET,
        "trailing": 2 * disconnect + encode(wire.Pingreq()),
        "forbidden": encode(wire.Connack(reason=wire.ConnackReason.SUCCESS)),
    }[ending.last_bytes] + behind * ending.subscribes_behind


async def end(session: Session, link: Connection, how: str, *, waits: bool = True) -> None:
    """End the connection. With `waits`, return when the broker has most likely noticed."""
    ending = ENDINGS[how]
    moment = (0.05 if session.careful else 0.001) + session.target.round_trip
    leaves_unread = ending.last_bytes in ("ping", "broken") and ending.socket != "fin"
    if leaves_unread and not link.closed:
        link.transport.pause_reading()
    link.write(_last_bytes(session, ending))
    if leaves_unread:
        await asyncio.sleep(moment + 0.002)  # for the answer to be on its way
    if ending.socket in ("fin", "half") and not link.closed:
        link.half_close()
    if ending.socket == "fin":
        await session.wait_briefly(lambda: link.closed)
    if ending.socket in ("fin", "close", "reset"):
        link.close(reset=ending.socket == "reset")
    await asyncio.sleep(0.001 * (waits and ending.socket != "fin"))  # only then is it closed
