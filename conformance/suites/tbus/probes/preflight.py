"""Before any case: is this a TBus broker, and how far away is it?

Nothing here depends on the dialect being right: a broker that speaks another one gets through.
"""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self, cast

from tbus.codec import wire
from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.conformance.transport.credentials import PLAIN_FLAG, conceal
from tbus.conformance.transport.dialing import HandshakeFailed, TlsLayer, TokenInClear, dial
from tbus.spec import Dialect

from ..harness.bus import KEEP_ALIVE
from ..harness.login import encode_connect, refusal_of
from ..harness.target import TBusTarget
from .raw_packets import raw_codec_for

# With the default --timeout, each way of giving up takes under 10 s in all.
_LATE_SECONDS = 2
_SECOND_LOOK_SECONDS = 1.5
_FULL_SECONDS = 7
_PINGS = 8
_PING_SECONDS = 1.2
_MOST_RECEIVED = 1 << 20
_FIRST_FRAMES = 4
_HTTP_REQUEST = b"HEAD / HTTP/1.0\r\n\r\n"
_MQTT_DISCONNECT = b"\xe0\x00"
_TLS_ALERT = b"\x15\x03"
_USE_TLS = "write tbuss:// before the address, or give --cafile"
_PINGREQ = wire.CODEC.encode(wire.Pingreq())
_PINGRESP = wire.CODEC.encode(wire.Pingresp())
_GOODBYE = wire.CODEC.encode(wire.Disconnect(reason=0))  # the same in every dialect
_REASONS = frozenset(wire.ConnackReason)


class Watch:
    """Wakes those who wait for something to happen on any of several probes."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return bool(condition())


class Probe(asyncio.Protocol):
    """A connection that assumes nothing about the server."""

    def __init__(self, watch: Watch | None = None) -> None:
        self.watch = watch or Watch()
        self.received = b""
        self.ended = False

    async def open(self, target: TBusTarget, seconds: float) -> Self:
        async with asyncio.timeout(seconds):
            await dial(self, target.address, target.tls, is_private=target.is_private)
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        if len(self.received) > _MOST_RECEIVED:
            self.close(b"")
        self.watch.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended = True
        self.watch.wake()

    @property
    def tls_trouble(self) -> str | None:
        """Why TLS may have ended it before its first byte."""
        if isinstance(self._transport, TlsLayer) and self.ended and not self.received:
            return self._transport.channel.why_unanswered()
        return None

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def ask(self, data: bytes, seconds: float, enough: Callable[[bytes], object]) -> bool:
        """Send, and tell whether `enough` was received before the time or the connection ended."""
        self.write(data)
        await self.watch.until(lambda: self.ended or enough(self.received), seconds)
        return bool(enough(self.received))

    def close(self, goodbye: bytes = _GOODBYE) -> None:
        self.write(goodbye)
        self.ended = True
        self._transport.abort()


def connack_reason(received: bytes) -> int | None:
    """The reason of the CONNACK that `received` begins with, if that is whole in some dialect."""
    if not received or wire.CODEC.packet_type(received) != wire.Connack.TYPE:
        return None
    for order in ("low-first", "high-first"):
        connack = raw_codec_for(Dialect(varint_order=order)).decode(received)
        if connack and connack.is_whole:
            return connack.fields["reason"][0]
    return None


def _shows_tbus(received: bytes) -> bool:
    """Whether a CONNACK, however faulty, or a PINGRESP is among the first packets."""
    with contextlib.suppress(wire.MalformedPacket):
        for _ in range(_FIRST_FRAMES):
            if (end := wire.CODEC.frame_end(received)) < 0:
                break
            start = wire.CODEC.body_start(received)
            # A line of text can begin like a CONNACK, but none of the reasons is a letter.
            has_reason = end == start or not _REASONS.isdisjoint(received[start : start + 2])
            is_connack = wire.CODEC.packet_type(received) == wire.Connack.TYPE and has_reason
            if is_connack or received.startswith(_PINGRESP) or connack_reason(received) is not None:
                return True
            received = received[end:]
    return False


def _is_answer(received: bytes) -> bool:
    """Whether it is no use to wait for the rest of a CONNACK."""
    is_other = bool(received) and wire.CODEC.packet_type(received) != wire.Connack.TYPE
    return is_other or connack_reason(received) is not None


def _connect_packet(target: TBusTarget, *, clean_start: bool = True) -> wire.Connect:
    client_id = f"{target.new_namespace()}-probe"
    return wire.Connect(clean_start=clean_start, keep_alive=KEEP_ALIVE, client_id=client_id)


def _connect_bytes(target: TBusTarget, dialect: Dialect, *, clean_start: bool = True) -> bytes:
    return encode_connect(_connect_packet(target, clean_start=clean_start), target.secret, dialect)


async def _reply_to(
    target: TBusTarget,
    data: bytes,
    seconds: float,
    enough: Callable[[bytes], object],
    goodbye: bytes = _GOODBYE,
) -> bytes:
    """What a new connection receives after `data`; nothing if it cannot be made."""
    deadline = time.monotonic() + seconds
    try:
        probe = await Probe().open(target, seconds)
    except OSError:
        return b""
    try:
        await probe.ask(data, deadline - time.monotonic(), enough)
    finally:
        probe.close(goodbye)
    return probe.received


async def is_alive(target: TBusTarget) -> bool:
    """Whether anything at all answers a CONNECT."""
    connect, seconds = _connect_bytes(target, target.dialect), target.timeout + target.slack
    seconds += 2 * target.pace.backlog
    return bool(await _reply_to(target, connect, seconds, bool))


async def _needs_no_token(target: TBusTarget) -> bool:
    connect = target.codec.encode(_connect_packet(target))
    reply = await _reply_to(target, connect, target.timeout, _is_answer)
    return connack_reason(reply) == wire.ConnackReason.SUCCESS


async def preflight(target: TBusTarget, wait: float) -> None:
    """Set the target's round trip, or raise CannotDo with what is there instead of a broker."""
    deadline = time.monotonic() + wait
    full_deadline = max(deadline, time.monotonic() + min(_FULL_SECONDS, 3 * target.timeout))
    while True:
        probe = await _connect(target, wait, deadline)
        try:
            connect, started = _connect_bytes(target, target.dialect), time.monotonic()
            await probe.ask(connect, target.timeout, _is_answer)
            reason = connack_reason(probe.received)
            if reason == wire.ConnackReason.SUCCESS:
                return await _measure(target, probe, time.monotonic() - started)
            if refusal := refusal_of(reason, target.secret):
                raise CannotDo(f"the broker at {target.address} {refusal}")
            if reason == wire.ConnackReason.CLIENT_LIMIT_REACHED:
                if time.monotonic() > full_deadline:
                    raise CannotDo(
                        f"the broker at {target.address} is full (CONNACK 131): disconnect some "
                        "of its clients, or raise its client limit"
                    )
            elif target.secret and await _needs_no_token(target):
                target.secret = None  # to a plain broker, a CONNECT with one is malformed
            elif reason in _REASONS:
                return None  # only a TBus broker refuses like that; the cases find out why
            # A port forwarder hangs up while the broker behind it starts: --wait covers that.
            elif probe.received or not probe.ended or time.monotonic() >= deadline:
                return await _identify(target, probe)
        finally:
            probe.close()
        await asyncio.sleep(0.25)


async def _connect(target: TBusTarget, wait: float, deadline: float) -> Probe:
    address = target.address
    while True:
        try:
            return await Probe().open(target, target.timeout)
        except TokenInClear:
            raise CannotDo(
                f"the token would travel in clear to {address}: write tbuss:// before the address "
                f"for TLS, or add {PLAIN_FLAG}"
            ) from None
        except HandshakeFailed as error:
            cause = _no_tls(target, str(error))
            if error.is_final:
                raise CannotDo(cause) from None
        except TimeoutError:
            kind = "TLS" if target.tls else "TCP"
            cause = f"{address} did not accept a {kind} connection within {target.timeout:g} s"
        except (socket.gaierror, ValueError):
            cause = f"the host name {quote(address.host)} cannot be resolved"
        except PermissionError:
            cause = f"this user may not connect to {address}"
        except OSError as error:
            detail = f" ({os.strerror(error.errno)})" if error.errno else ""
            cause = f"nothing is listening on {address}{detail}"
        if time.monotonic() >= deadline:
            raise CannotDo(cause + (f", even after --wait {wait:g}" if wait else ""))
        await asyncio.sleep(0.1)


def _no_tls(target: TBusTarget, why: str) -> str:
    return (
        f"no TLS connection to {target.address}: {why}; --cafile names the authorities to trust, "
        "--certfile and --keyfile give a client certificate, and tbus:// without them is plain"
    )


async def _measure(target: TBusTarget, probe: Probe, handshake: float) -> None:
    times: list[float] = []
    deadline = time.monotonic() + 2
    while len(times) < _PINGS and (started := time.monotonic()) < deadline:
        probe.received = b""
        if not await probe.ask(_PINGREQ, _PING_SECONDS, lambda received: _PINGRESP in received):
            break
        times.append(time.monotonic() - started)
    target.answers_connect = True
    target.answers_pings = len(times) > 1
    # The slowest but one: a single stall of this machine says nothing about the network.
    target.set_round_trip(min(1, sorted(times)[-2] if len(times) > 1 else handshake))


async def _identify(target: TBusTarget, probe: Probe) -> None:
    """Return if the server is a TBus broker after all, so that the cases can say what is wrong."""
    address, first_reply, hung_up = target.address, conceal(probe.received), probe.ended
    tls_trouble = probe.tls_trouble
    await probe.ask(_PINGREQ, min(_LATE_SECONDS, target.timeout), _shows_tbus)
    probe.close()  # some servers serve one connection at a time
    flipped = replace(target.dialect, connect_properties=not target.dialect.connect_properties)
    connects = (
        _connect_bytes(target, target.dialect, clean_start=False),
        _connect_bytes(target, flipped),
    )
    seconds = min(_SECOND_LOOK_SECONDS, target.timeout)
    http, mqtt, *others = await asyncio.gather(
        _reply_to(target, _HTTP_REQUEST, seconds, lambda received: len(received) > 4, b""),
        _reply_to(
            target, _mqtt_connect(target.new_namespace()), seconds, _is_mqtt, _MQTT_DISCONNECT
        ),
        *(_reply_to(target, connect, seconds, _shows_tbus) for connect in connects),
    )
    if any(reply.startswith(b"HTTP/") for reply in (probe.received, http)):
        raise CannotDo(f"{address} is an HTTP server, not a TBus broker")
    if _is_mqtt(mqtt):
        raise CannotDo(f"{address} speaks MQTT, which TBus is not compatible with")
    if any(map(_shows_tbus, [probe.received, mqtt, *others])):
        return
    if tls_trouble:
        raise CannotDo(_no_tls(target, tls_trouble))
    if not target.tls and first_reply.startswith(_TLS_ALERT):
        raise CannotDo(f"{address} expects TLS: {_USE_TLS}")
    if first_reply:
        raise CannotDo(
            f"{address} is not a TBus broker: it answered CONNECT with {quote(first_reply)}"
        )
    if hung_up:
        raise CannotDo(
            f"{address} closed the connection without answering CONNECT: it is not a TBus "
            f"broker, or it expects TLS ({_USE_TLS})"
        )
    raise CannotDo(
        f"{address} accepts connections but stays silent (no answer to CONNECT within "
        f"{target.timeout:g} s): it is not a TBus broker, or it hangs"
    )


def _mqtt_connect(client_id: str) -> bytes:
    """MQTT 3.1.1: clean session, keep-alive 10."""
    body = b"\0\4MQTT\4\2\0\x0a" + len(client_id).to_bytes(2, "big") + client_id.encode()
    return bytes([0x10, len(body)]) + body


def _is_mqtt(reply: bytes) -> bool:
    """To a TBus broker MQTT's CONNECT is malformed, so its CONNACK would not begin with 0."""
    return reply.startswith(b"\x20\x02\x00")
