"""Before any case: is this a TBus broker, and how far away is it?"""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace

from tbus.codec import codec_for, wire
from tbus.codec.address import Address
from tbus.codec.cli import CannotDo

from .bus import KEEP_ALIVE
from .describe import quote
from .target import Target

_PROBE_SECONDS = 1.5
_FULL_SECONDS = 8
_PINGS = 8
_LONGEST_REPLY = 4096
_MQTT_DISCONNECT = b"\xe0\x00"


class Probe:
    """A connection that believes nothing about the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.heard = b""
        self.ended = False

    @classmethod
    async def open(cls, address: Address, seconds: float) -> "Probe":
        return cls(*await asyncio.wait_for(asyncio.open_connection(*address), seconds))

    async def ask(
        self, data: bytes, seconds: float, enough: Callable[[bytes], object] = bool
    ) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if not self.ended:
                    self._writer.write(data)
                while not (self.ended or enough(self.heard) or len(self.heard) >= _LONGEST_REPLY):
                    try:
                        chunk = await self._reader.read(_LONGEST_REPLY)
                    except ConnectionError:
                        chunk = b""
                    self.heard += chunk
                    self.ended = not chunk

    def close(self, goodbye: bytes = b"") -> None:
        if not self.ended:
            self._writer.write(goodbye)
        self._writer.transport.abort()


def _frames(codec: wire.Codec, data: bytes, kind: type[wire.Packet]) -> list[bytes]:
    """The whole frames of one type in `data`, well-formed or not."""
    framer, frames = wire.Framer(codec), []
    framer.feed(data)
    with contextlib.suppress(wire.MalformedPacket):
        while (frame := framer.next_frame()) is not None:
            frames.append(frame)
    return [frame for frame in frames if frame[0] >> 4 == kind.TYPE]


def _reason(codec: wire.Codec, data: bytes) -> int | None:
    for frame in _frames(codec, data, wire.Connack):
        with contextlib.suppress(wire.MalformedPacket):
            return getattr(codec.decode(frame), "reason", None)
    return None


def _hello(target: Target, codec: wire.Codec) -> bytes:
    client_id = f"{target.new_token()}-probe"
    return codec.encode(wire.Connect(clean_start=True, keep_alive=KEEP_ALIVE, client_id=client_id))


def _goodbye(codec: wire.Codec) -> bytes:
    return codec.encode(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))


async def reply_to(address: Address, data: bytes, seconds: float, goodbye: bytes = b"") -> bytes:
    """The start of what a new connection hears after `data`; nothing if it cannot be made."""
    try:
        probe = await Probe.open(address, seconds)
    except OSError:
        return b""
    try:
        await probe.ask(data, seconds, lambda heard: len(heard) >= 4)
    finally:
        probe.close(goodbye)
    return probe.heard


async def is_alive(target: Target) -> bool:
    """Whether anything at all answers a CONNECT."""
    codec, seconds = target.codec, target.timeout + target.slack
    try:
        probe = await Probe.open(target.address, seconds)
    except OSError:
        return False
    try:
        await probe.ask(_hello(target, codec), seconds)
    finally:
        probe.close(_goodbye(codec))
    return bool(probe.heard)


async def wait_for_listener(target: Target, wait: float) -> Probe:
    address, deadline = target.address, time.monotonic() + wait
    while True:
        try:
            return await Probe.open(address, target.timeout)
        except TimeoutError:
            cause = f"{address} did not accept a TCP connection within {target.timeout:g} s"
        except (socket.gaierror, UnicodeError):
            cause = f"the host name {quote(address.host)} cannot be resolved"
        except OSError as error:
            detail = f" ({os.strerror(error.errno)})" if error.errno else ""
            cause = f"nothing is listening on {address}{detail}"
        if time.monotonic() >= deadline:
            raise CannotDo(cause + (f", even after --wait {wait:g}" if wait else ""))
        await asyncio.sleep(0.1)


async def preflight(target: Target, wait: float) -> None:
    """Set the target's round trip, or raise CannotDo with what is there instead of a broker."""
    codec = target.codec
    deadline, full_deadline = time.monotonic() + wait, time.monotonic() + _FULL_SECONDS
    while True:
        probe = await wait_for_listener(target, max(0, round(deadline - time.monotonic(), 1)))
        try:
            started = time.monotonic()
            await probe.ask(_hello(target, codec), target.timeout, lambda heard: len(heard) > 1)
            handshake = time.monotonic() - started
            await probe.ask(b"", 0.5 * bool(probe.heard), lambda x: _frames(codec, x, wire.Connack))
            reason = _reason(codec, probe.heard)
            if reason == wire.ConnackReason.SUCCESS:
                return await _measure(target, probe, handshake)
            if reason == wire.ConnackReason.CLIENT_LIMIT_REACHED:
                if time.monotonic() > full_deadline:
                    raise CannotDo(f"the broker at {target.address} is full (CONNACK 131)")
            elif probe.heard or not probe.ended or time.monotonic() >= deadline:
                # A port forwarder hangs up while the broker behind it starts: --wait covers that.
                return await _identify(target, probe)
        finally:
            probe.close(_goodbye(codec))
        await asyncio.sleep(0.25)


async def _measure(target: Target, probe: Probe, handshake: float) -> None:
    codec = target.codec
    times: list[float] = []
    deadline = time.monotonic() + 2
    while len(times) < _PINGS and (started := time.monotonic()) < deadline:
        probe.heard = b""
        await probe.ask(
            codec.encode(wire.Pingreq()), 1.2, lambda heard: _frames(codec, heard, wire.Pingresp)
        )
        if not _frames(codec, probe.heard, wire.Pingresp):
            break
        times.append(time.monotonic() - started)
    target.answers_connect = True
    target.answers_pings = len(times) > 1
    # The slowest but one: a single stall of this machine says nothing about the network.
    target.set_round_trip(min(1, sorted(times)[-2] if len(times) > 1 else handshake))


async def _identify(target: Target, probe: Probe) -> None:
    """Return if the server is a TBus broker after all, so that the cases can say what is wrong."""
    address, codec = target.address, target.codec
    first_reply = probe.heard
    if first_reply.startswith(b"HTTP/"):
        raise CannotDo(f"{address} is an HTTP server, not a TBus broker")
    other = codec_for(
        replace(target.dialect, connect_properties=not target.dialect.connect_properties)
    )
    mqtt, http, other_dialect, _ = await asyncio.gather(
        reply_to(address, _mqtt_connect(target.new_token()), _PROBE_SECONDS, _MQTT_DISCONNECT),
        reply_to(address, b"HEAD / HTTP/1.0\r\n\r\n", _PROBE_SECONDS),
        reply_to(address, _hello(target, other), _PROBE_SECONDS, _goodbye(other)),
        probe.ask(codec.encode(wire.Pingreq()), _PROBE_SECONDS, lambda x: x != first_reply),
    )
    if http.startswith(b"HTTP/"):
        raise CannotDo(f"{address} is an HTTP server, not a TBus broker")
    # To a TBus broker that CONNECT is malformed, so it would not begin its answer with 0.
    if mqtt.startswith(b"\x20\x02\x00"):
        raise CannotDo(f"{address} speaks MQTT, which TBus is not compatible with")
    if _accepts(other_dialect) and not _accepts(probe.heard):
        raise CannotDo(dialect_mismatch(address, "connect_properties"))
    if any(_frames(codec, probe.heard, kind) for kind in (wire.Connack, wire.Pingresp)):
        return
    if probe.heard:
        raise CannotDo(
            f"{address} is not a TBus broker: it answered CONNECT with {quote(probe.heard)}"
        )
    if probe.ended:
        raise CannotDo(
            f"{address} closed the connection without answering CONNECT: it is not a TBus "
            "broker, or it expects TLS"
        )
    raise CannotDo(
        f"{address} accepts connections but stays silent (no answer to CONNECT within "
        f"{target.timeout:g} s): it is not a TBus broker, or it hangs"
    )


def _accepts(reply: bytes) -> bool:
    """Whether it begins like CONNACK 0, whose properties may be in a dialect unknown to us."""
    return reply[:1] == b"\x20" and reply[2:3] == b"\0"


def dialect_mismatch(address: Address, keys: str) -> str:
    return (
        f"the broker speaks another dialect (it differs in {keys}): run `tbus-conform {address} "
        "--detect-dialect > dialect.toml`, then pass `--dialect dialect.toml`"
    )


def _mqtt_connect(client_id: str) -> bytes:
    """MQTT 3.1.1: clean session, keep-alive 10."""
    body = b"\0\4MQTT\4\2\0\x0a" + len(client_id).to_bytes(2, "big") + client_id.encode()
    return bytes([0x10, len(body)]) + body
