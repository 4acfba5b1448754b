"""A token in CONNECT, wherever an extension's overlay has put one.

Cases and traces only ever hold a stand-in of the same length. The token takes its place on the
way into the socket, so a mistake here fails a log-in, and leaks nothing.
"""

import contextlib
from dataclasses import asdict, fields
from functools import cache

from tbus.codec import codec_for, wire
from tbus.codec.tbus.layered import extended_wire
from tbus.conformance.transport.credentials import MASK, TOKEN_VARIABLE, Secret
from tbus.spec import Dialect
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.overlay import Overlay


@cache
def _carrier() -> tuple[str, Overlay]:
    """The extension that gives CONNECT a token."""
    for name in extensions.names():
        overlay = extensions.load(name).overlay
        if overlay and any(it.name == "token" for it in overlay.fields.get(wire.Connect.NAME, ())):
            return name, overlay
    raise LookupError("no extension gives CONNECT a token")


def codec_with_tokens(dialect: Dialect, others: tuple[str, ...] = ()) -> wire.Codec:
    return codec_for(dialect, tuple(sorted({*others, _carrier()[0]})))


def encode_connect(packet: wire.Connect, secret: Secret | None, dialect: Dialect) -> bytes:
    if secret is None:
        return codec_for(dialect).encode(packet)
    codec = codec_with_tokens(dialect)
    connect = extended_wire(codec).Connect(**asdict(packet), has_token=True, token=secret.text)
    return codec.encode(connect)


def without_token(frame: bytes, dialect: Dialect) -> bytes:
    """What a broker that dials the suite has sent, less its own token."""
    codec = codec_with_tokens(dialect)
    if codec.packet_type(frame) != wire.Connect.TYPE:
        return frame
    with contextlib.suppress(wire.MalformedPacket):
        packet = codec.decode(frame)
        plain = {field.name: getattr(packet, field.name) for field in fields(wire.Connect)}
        return codec.encode(wire.Connect(**plain))
    return frame[: codec.body_start(frame)].ljust(len(frame), MASK.encode())


def refusal_of(reason: int | None, secret: Secret | None) -> str | None:
    """If that reason of a CONNACK is about the token, what to tell the user."""
    if reason is None or reason in list(wire.ConnackReason):
        return None
    for code in _carrier()[1].codes["ConnackReason"]:
        if code.value == reason and secret is None:
            how = f"give one with --token-file FILE, or in {TOKEN_VARIABLE}"
            return f"wants a token (CONNACK {reason}): {how}"
        if code.value == reason:
            return f"refuses the token (CONNACK {reason}): {code.doc[0].lower()}{code.doc[1:-1]}"
    return None


class Login:
    """The token of one connection."""

    def __init__(self, secret: Secret | None, dialect: Dialect) -> None:
        self.secret = secret
        self._dialect = dialect
        self._shown = self._real = b""  # what is still to be written of the last CONNECT

    def connect(self, packet: wire.Connect) -> bytes:
        if self.secret is None:
            return encode_connect(packet, None, self._dialect)
        stand_in = Secret(MASK * len(self.secret.text.encode()))
        self._real = encode_connect(packet, self.secret, self._dialect)
        self._shown = encode_connect(packet, stand_in, self._dialect)
        return self._shown

    def reveal(self, data: bytes) -> bytes:
        """The bytes for the socket. The CONNECT may come among others, or piece by piece."""
        shown, real = self._shown, self._real
        if not shown:
            return data
        if shown.startswith(data):
            self._shown, self._real = shown[len(data) :], real[len(data) :]
            return real[: len(data)]
        self._shown = self._real = b""
        return data.replace(shown, real, 1)
