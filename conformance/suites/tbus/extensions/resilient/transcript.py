"""Frames in one line for people, and in the exchanges that failures show."""

from dataclasses import fields, replace
from typing import Any

from tbus.codec import Framer, MalformedPacket
from tbus.codec.wire import Codec
from tbus.conformance.transport.trace import Endpoints
from tbus.spec.protocols.retcp.packets import RESET_REASON

from ...harness.decoder import TBusDecoder
from ...harness.describe import describe

_MOST_LISTED = 4


def describe_frame(frame: Any, packets: Codec) -> str:
    names = {field.name for field in fields(frame)}
    if "payload" in names:
        head = describe(replace(frame, payload=None))
        return f"{head} [{_listed(frame.payload, packets)}]"
    if "reason" in names and (reason := RESET_REASON.name_of(frame.reason)):
        return describe(frame).replace(f"reason={frame.reason}", f"reason={reason}", 1)
    return describe(frame)


def _listed(data: bytes, codec: Codec, carried: Codec | None = None) -> str:
    framer, texts = Framer(codec, max_packet=len(data) << 8), []
    framer.feed(data)
    try:
        for each in framer:
            texts.append(describe_frame(each, carried) if carried else describe(each))
        if framer.pending:
            texts.append(f"(a packet, unfinished after {framer.pending} bytes)")
    except MalformedPacket as error:
        texts.append(f"malformed: {error}")
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED - 1 :] = [f"... {len(texts)} in all"]
    return "; ".join(texts)


def show_as_frames(
    decoder: TBusDecoder, ends: Endpoints, frames: Codec, *, in_pieces: set[bytes]
) -> None:
    """The decoder takes every connection for TBus. Have it read this one as ReTCP."""

    def text_of(data: bytes, packets: Codec) -> str:
        return "(a packet, in part)" if data in in_pieces else _listed(data, frames, packets)

    decoder.readers[ends] = text_of
