"""TLS on the connecting side, without network I/O, and the key log of either side."""

import contextlib
import os
import ssl
from typing import NoReturn

File = str | os.PathLike[str]

_RECORD_BYTES = 16 << 10


def client_context(
    cafile: File | None, certfile: File | None, keyfile: File | None
) -> ssl.SSLContext:
    """One that verifies the chain and the host name; else ValueError with a sentence."""
    if keyfile is not None and certfile is None:
        raise ValueError("a keyfile needs its certfile")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    if cafile is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cafile)
        except OSError as error:
            raise ValueError(f"cannot use the cafile {cafile}: {_file_fault(error)}") from None
    if certfile is not None:
        try:
            context.load_cert_chain(certfile, keyfile, _refuse_passphrase)
        except (OSError, ValueError) as error:
            key = "without a keyfile" if keyfile is None else f"with the keyfile {keyfile}"
            why = _file_fault(error)
            raise ValueError(f"cannot use the certfile {certfile} {key}: {why}") from None
    log_keys(context)
    return context


def log_keys(context: ssl.SSLContext) -> str | None:
    """Have it append its secrets to the file that SSLKEYLOGFILE names, if any, and give the name.

    Raises ValueError with a sentence.
    """
    if not (name := os.environ.get("SSLKEYLOGFILE")):
        return None
    try:
        # OpenSSL would create it readable by everyone.
        os.close(os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
        context.keylog_filename = name
    except OSError as error:
        raise ValueError(f"cannot write to the SSLKEYLOGFILE {name}: {error.strerror}") from None
    return name


def _refuse_passphrase() -> NoReturn:
    """OpenSSL would wait for one on the terminal."""
    raise ValueError("the key is encrypted")


def _file_fault(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return _words(error) if error.reason else "no certificate or no key in PEM form"
    return getattr(error, "strerror", None) or str(error)


def _words(error: ssl.SSLError) -> str:
    return (error.reason or str(error)).lower().replace("_", " ")


class Channel:
    """One connection's TLS. Its owner makes one call at a time, and sends all of `outgoing`.

    Unlike an SSL socket it keeps no decrypted bytes back, and can close one direction alone.
    """

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        # Neither a certificate nor SNI has an IPv6 zone, or the final dot of a full name.
        name = host.partition("%")[0].removesuffix(".")
        self._tls = context.wrap_bio(self._in, self._out, server_hostname=name)
        self.is_established = False
        self.is_ended = False  # nothing more will be received
        self._error: ssl.SSLError | None = None
        self.decrypt(b"")

    def decrypt(self, data: bytes) -> bytes:
        """All that `data` completes. Look at `is_ended` after using it."""
        self._in.write(data)
        parts = []
        try:
            if not self.is_established:
                self._tls.do_handshake()
                self.is_established = True
            while part := self._tls.read(_RECORD_BYTES):
                parts.append(part)
            self.is_ended = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.is_ended = True
        except ssl.SSLError as error:
            self.is_ended, self._error = True, self._error or error
        return b"".join(parts)

    @property
    def can_encrypt(self) -> bool:
        return self.is_established and not self.is_ended

    def encrypt(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._tls.write(rest) :]
        except ssl.SSLError as error:
            self.is_ended, self._error = True, self._error or error

    def finish_writing(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # the other end's close is not waited for
            self._tls.unwrap()

    def outgoing(self) -> bytes:
        return self._out.read()

    @property
    def fault(self) -> str | None:
        """What TLS itself has against the connection. Another attempt would fare no better."""
        error = self._error
        if error is None:
            return None
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate cannot be trusted ({error.verify_message.rstrip('.')})"
        words = _words(error)
        if "alert" in words and ("certificate" in words or "unknown ca" in words):
            return f"it wants a client certificate from an authority that it trusts ({words})"
        if not self.is_established and "alert" not in words:
            return f"it does not seem to speak TLS ({words})"
        return words

    def why_unanswered(self) -> str:
        """For a connection that ended before its first byte. Many servers send no alert."""
        if fault := self.fault:
            return fault
        if self.is_established:
            return "it hung up after the handshake, and may want a client certificate it trusts"
        return "it did not finish the handshake: it may not speak TLS, or want a client certificate"
