"""Each way in which a client can end its connection."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tbus.codec import wire

from ...harness.bus import Bus
from ...harness.client import Client
from ..damage import MALFORMED
from ..steps import latest_timeout

_GOODBYE = wire.Disconnect(reason=wire.DisconnectReason.NORMAL)
_PIECE = 20  # bytes of a packet, which reach into its topic

Act = Callable[[Bus, Client], Awaitable[object]]


class Ending(NamedTuple):
    before_closing: Act | None = None
    socket: str = "close"  # or "reset", "half-close", "open", or "wait" for the broker to close
    is_orderly: bool = True  # all that the client sent before is sure to be read
    is_hostile: bool = False
    by_timer: bool = False

    async def end(self, bus: Bus, client: Client) -> None:
        link = client.link
        link.may_be_closed, link.stays_open = True, self.leaves_the_socket_open
        if self.before_closing:
            await self.before_closing(bus, client)
        if self.socket in ("half-close", "wait"):
            link.half_close()
        if self.socket == "wait" and link.is_reading:
            await client.pause_for_close(bus.slack)
        if self.socket in ("close", "reset", "wait"):
            link.close(reset=self.socket == "reset")

    @property
    def leaves_the_socket_open(self) -> bool:
        return self.socket in ("half-close", "open")


async def _disconnect(bus: Bus, client: Client) -> None:
    await client.send(_GOODBYE)


async def _half_a_packet(bus: Bus, client: Client) -> None:
    await client.send(bus.codec.encode(client.message("unfinished", bytes(200)))[:_PIECE])


async def _malformed(bus: Bus, client: Client) -> None:
    await client.send(MALFORMED["type-15"](bus, client))


async def _packets_behind(bus: Bus, client: Client, last: wire.Packet | bytes) -> None:
    await client.send(last, client.subscription("behind"), wire.Pingreq(), _GOODBYE)


async def _disconnect_and_more(bus: Bus, client: Client) -> None:
    await _packets_behind(bus, client, _GOODBYE)


async def _refused_and_more(bus: Bus, client: Client) -> None:
    await _packets_behind(bus, client, client.message("not/#/valid"))


async def _forbidden_and_more(bus: Bus, client: Client) -> None:
    await _packets_behind(bus, client, bus.connect_packet(client))


async def _refused(bus: Bus, client: Client) -> None:
    """The broker may still be closing when the reset comes."""
    await _malformed(bus, client)
    if client.link.is_reading:
        await _told(bus, client, bus.slack)


async def _told(bus: Bus, client: Client, seconds: float) -> None:
    client.link.reset_on_close()
    await bus.poll(lambda: client.link.closed or client.unread(wire.Disconnect) or None, seconds)


async def _unread_answer(bus: Bus, client: Client) -> None:
    client.link.stop_reading()
    await client.send(client.unsubscription("never"))
    await asyncio.sleep(0.002 + bus.target.round_trip)


async def _silence(bus: Bus, client: Client) -> None:
    await _told(bus, client, latest_timeout(bus.short_timer) + bus.slack)


ENDINGS = {
    "disconnect": Ending(_disconnect, "wait"),
    "disconnect-and-close": Ending(_disconnect),
    "disconnect-and-reset": Ending(_disconnect, "reset", is_orderly=False),
    "disconnect-and-stay": Ending(_disconnect, "open"),
    "close": Ending(),
    "half-close": Ending(None, "half-close"),
    "reset": Ending(None, "reset", is_orderly=False),
    "close-with-data-unread": Ending(_unread_answer, is_orderly=False),
    "close-in-a-packet": Ending(_half_a_packet, is_hostile=True),
    "reset-in-a-packet": Ending(_half_a_packet, "reset", is_orderly=False, is_hostile=True),
    "disconnect-and-more": Ending(_disconnect_and_more, "wait", is_orderly=False, is_hostile=True),
    "malformed-packet": Ending(_malformed, "wait", is_orderly=False, is_hostile=True),
    "refused-and-more": Ending(_refused_and_more, "wait", is_orderly=False, is_hostile=True),
    "second-connect": Ending(_forbidden_and_more, "wait", is_orderly=False, is_hostile=True),
    "refused-and-reset": Ending(_refused, "reset", is_orderly=False, is_hostile=True),
    # Its client must have connected with `bus.short_timer` as its keep-alive.
    "keep-alive": Ending(_silence, "reset", by_timer=True),
}
