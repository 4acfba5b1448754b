"""Telling the application which of its messages were lost, or may have been."""

from dataclasses import dataclass
from typing import cast

from tbus.codec import wire

from ..errors import Disconnected, InvalidPayload, TBusError
from .confirmations import Confirmations, messages_among
from .inbox import Inbox, Message
from .log import Log
from .options import Options
from .packet_limit import PacketLimit
from .requests import Requests

_NO_FAULT = (None, wire.DisconnectReason.NORMAL, wire.DisconnectReason.KEEP_ALIVE_TIMEOUT)


@dataclass
class Losses:
    """Each method also notes what the next `flush` or `disconnect` must raise."""

    options: Options
    confirmations: Confirmations
    requests: Requests
    inbox: Inbox
    log: Log

    def never_sent(self, frames: list[bytes], error: TBusError | None) -> None:
        if unsent := [*messages_among(self.options.wire_format.codec, frames)]:
            self.confirmations.refusal = error
            self._report(unsent, "were never sent")

    def socket_lost(self, error: TBusError, *, is_abrupt: bool) -> None:
        """A broker refuses a message by ending the connection, and does not say which it was."""
        confirmations = self.confirmations
        unconfirmed = confirmations.lose_socket(error)
        if confirmations.keeps_copies:
            # The application hears of these messages anyway, so only an error code counts.
            is_refusal = bool(unconfirmed) and error.code not in _NO_FAULT
        else:
            is_refusal = is_abrupt and confirmations.has_unconfirmed
        if is_refusal:
            confirmations.refusal = error
        if summary := self._report(unconfirmed, "may not have reached the broker"):
            confirmations.possible_loss = Disconnected(f"{summary}: {error}", code=error.code)

    def oversize(self, frames: list[bytes], limit: PacketLimit) -> None:
        """They were queued for a broker that took more than this one does."""
        codec = self.options.wire_format.codec
        for frame in frames:
            if codec.packet_type(frame, 0) == wire.Publish.TYPE:
                packet, why = cast(wire.Publish, codec.decode(frame)), limit.excess(len(frame))
                if packet.request:
                    self.requests.end(packet.packet_id or 0, InvalidPayload(why))
                elif packet.response:
                    self.log.error(f"a response was never sent: {why}")
        if summary := self._report([*messages_among(codec, frames)], f"are over {limit.words}"):
            self.confirmations.refusal = InvalidPayload(summary)

    def _report(self, messages: list[wire.Publish], fate: str) -> str | None:
        """Give them to `on_unconfirmed`. Without that callback, log a summary and return it."""
        if not messages:
            return None
        if callback := self.options.on_unconfirmed:
            given = [*map(Message, messages)]
            self.inbox.post(self.inbox.callback_queue("on_unconfirmed", lambda _: callback(given)))
            return None
        topics = [*dict.fromkeys(repr(each.topic)[:80] for each in messages)]
        some = ", ".join(topics[:3]) + (" and more" if topics[3:] else "")
        summary = f"messages to {some}, {len(messages)} in all, {fate}"
        self.log.error(summary)
        return summary
