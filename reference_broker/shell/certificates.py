"""The TLS files: loading them, and asking whether new ones still admit a connected peer."""

import binascii
import contextlib
import json
import re
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tbus.common.tls import log_keys

from ..errors import CannotStart, explain

_PEM = re.compile(rb"-----BEGIN (?:TRUSTED |X509 )?CERTIFICATE-----([^-]*)-----END ")
_VERSION_TAG, _UTC_TIME_TAG = 0xA0, 0x17

# A subject and its public key, which stay the same when an authority's certificate is renewed.
Authority = tuple[bytes, bytes]


class TlsFiles(NamedTuple):
    certfile: str | None
    keyfile: str | None
    cafile: str | None
    require_client_cert: bool


class Tls(NamedTuple):
    accepting: ssl.SSLContext
    dialing: ssl.SSLContext
    files: TlsFiles
    expires: datetime
    authorities: frozenset[Authority]  # those of the CA file
    key_log: str | None  # the file that gets each connection's secrets

    def reloaded(self) -> "Tls":
        """From the same files as they are now. Raises CannotStart."""
        new = load_tls(self.files)
        assert new is not None
        if new.expires < min(datetime.now(UTC), self.expires):
            raise CannotStart(f"{self.files.certfile} expired on {new.expires:%Y-%m-%d}")
        return new

    def authorities_of(self, peer: ssl.SSLObject) -> frozenset[Authority]:
        """The authorities of the CA file without which this handshake would have failed."""
        if not self.authorities or peer.getpeercert(binary_form=True) is None:
            return frozenset()
        inner: Any = vars(peer).get("_sslobj")  # these two are public only from Python 3.13 on
        try:
            chain, shown = inner.get_verified_chain(), inner.get_unverified_chain()
        except AttributeError:
            return self.authorities
        needed = [each for each in chain[:-1] if each not in shown] + chain[-1:]
        return _authorities_in("".join(each.public_bytes() for each in needed).encode())


def load_tls(files: TlsFiles) -> Tls | None:
    certfile, keyfile, cafile, require_client_cert = files
    if certfile is None:
        if keyfile is not None or cafile is not None or require_client_cert:
            raise CannotStart("--keyfile, --cafile and --require-client-cert need --certfile")
        return None
    if require_client_cert and cafile is None:
        raise CannotStart("--require-client-cert needs --cafile, to say whose certificates count")
    own, trusted = _read(certfile, "--certfile"), b""
    if keyfile is not None:
        _read(keyfile, "--keyfile")
    if cafile is not None:
        trusted = _read(cafile, "--cafile")
    accepting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    dialing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for context in (accepting, dialing):
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        with _loading(" and ".join(filter(None, (certfile, keyfile)))):
            context.load_cert_chain(certfile, keyfile, password=_refuse_password)
        if cafile is not None:
            with _loading(cafile):
                context.load_verify_locations(cafile)
        try:
            key_log = log_keys(context)
        except ValueError as error:
            raise CannotStart(str(error)) from None
    if cafile is None:
        dialing.load_default_certs()
    if require_client_cert:
        accepting.verify_mode = ssl.CERT_REQUIRED
    accepting.num_tickets = 0
    accepting.options |= ssl.OP_NO_TICKET  # a resumed session shows no chain
    with _loading(certfile):
        expires = _expiry(own)
    with _loading(cafile or "--cafile"):
        return Tls(accepting, dialing, files, expires, _authorities_in(trusted), key_log)


def _read(name: str, flag: str) -> bytes:
    with _loading(name or flag):
        content = Path(name).read_bytes()
    if json.detect_encoding(content).startswith("utf-16"):
        raise CannotStart(f"cannot load {name}: it is saved as UTF-16, and must be plain text")
    return content


def _refuse_password() -> str:
    raise CannotStart("the private key is encrypted, and a broker cannot ask for its password")


@contextlib.contextmanager
def _loading(names: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(f"cannot load {names}: {explain(error)}") from None
    except (ValueError, IndexError):
        raise CannotStart(f"cannot load {names}: a certificate in it is damaged") from None


def _authorities_in(pem: bytes) -> frozenset[Authority]:
    return frozenset((subject, key) for _, subject, key in _certificates(pem))


def _expiry(pem: bytes) -> datetime:
    (validity, _, _), *_ = _certificates(pem)
    _, (tag, text) = _elements(validity)
    if tag == _UTC_TIME_TAG:
        text = (b"20" if text < b"50" else b"19") + text
    return datetime.strptime(text.decode(), "%Y%m%d%H%M%S%z")


def _certificates(pem: bytes) -> Iterator[list[bytes]]:
    """The validity, subject and public key of each (RFC 5280, 4.1), which `ssl` does not give."""
    for text in _PEM.findall(pem):
        (_, certificate), *_ = _elements(binascii.a2b_base64(text))
        (_, signed), *_ = _elements(certificate)
        yield [content for tag, content in _elements(signed) if tag != _VERSION_TAG][3:6]


def _elements(der: bytes) -> Iterator[tuple[int, bytes]]:
    while der:
        start, size = 2, der[1]
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(der[2:start])
        yield der[0], der[start : start + size]
        der = der[start + size :]
