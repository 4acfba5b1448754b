"""TLS under a link, on buffers of our own: so a handshake counts as a pending connection."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from .errors import CannotStart, explain
from .link import Link, Receiver

if TYPE_CHECKING:
    from .server import Server

_RECORD_SIZE = 16 * 1024


class Tls(NamedTuple):
    accepting: ssl.SSLContext
    dialing: ssl.SSLContext


def load_tls(
    certfile: str | None, keyfile: str | None, cafile: str | None, require_client_cert: object
) -> Tls | None:
    if certfile is None:
        if keyfile is not None or cafile is not None or require_client_cert:
            raise CannotStart("--keyfile, --cafile and --require-client-cert need --certfile")
        return None
    if require_client_cert and cafile is None:
        raise CannotStart("--require-client-cert needs --cafile, to say whose certificates count")
    tls = Tls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    for context in tls:
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        with _loading(" and ".join(filter(None, (certfile, keyfile))) or "--certfile"):
            context.load_cert_chain(certfile, keyfile, password=_refuse_password)
        if cafile is not None:
            with _loading(cafile or "--cafile"):
                context.load_verify_locations(cafile)
    if cafile is None:
        tls.dialing.load_default_certs()
    if require_client_cert:
        tls.accepting.verify_mode = ssl.CERT_REQUIRED
    tls.accepting.num_tickets = 0
    return tls


def _refuse_password() -> str:
    raise CannotStart("the private key is encrypted, and a broker cannot ask for its password")


@contextlib.contextmanager
def _loading(names: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(f"cannot load {names}: {explain(error)}") from None


class TlsLink(Link):
    def __init__(
        self,
        server: "Server",
        tls: Tls,
        dialed: str | None = None,
        host: str | None = None,
        receiver: Receiver | None = None,
    ) -> None:
        super().__init__(server, dialed, receiver)
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = tls.dialing if dialed else tls.accepting
        self._tls = context.wrap_bio(self._in, self._out, not dialed, host)
        self._early: list[bytes] | None = []  # what was written before the handshake ended
        self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if self._has_ended:
            return
        self._in.write(data)
        plain: list[bytes] = []
        failure = None
        try:
            self._finish_handshake()
            while record := self._tls.read(_RECORD_SIZE):
                plain.append(record)
            failure = "the peer closed the connection"
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            failure = f"TLS: {explain(error)}"
        self._send_records()
        if plain:
            super().data_received(b"".join(plain))
        if failure and not self._has_ended:
            if self._early is not None and not self._dialed:
                self._broker.refuse(self._connection, failure, self._server.now())
            self._report_loss(failure)

    def write(self, data: bytes) -> None:
        if self._early is not None:
            self._early.append(data)
        elif data and not self._has_ended:
            with contextlib.suppress(ssl.SSLError):  # reading has failed too, and reports it
                self._tls.write(data)
            self._send_records()

    def close(self) -> None:
        if not self._has_ended and self._early is None:
            with contextlib.suppress(ssl.SSLError):  # it would go on to wait for the peer's
                self._tls.unwrap()
            self._send_records()
        self._has_ended = True
        super().close()

    def _finish_handshake(self) -> None:
        if self._early is not None:
            self._tls.do_handshake()
            early, self._early = self._early, None
            self.write(b"".join(early))

    def _send_records(self) -> None:
        if self._out.pending:
            super().write(self._out.read())
