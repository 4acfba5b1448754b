"""A link with TLS. It uses memory buffers, so that a handshake counts as a pending connection."""

import asyncio
import contextlib
import ssl

from ..errors import explain
from .certificates import Authority, Tls
from .link import Link, LinkOwner, Receiver

_RECORD_SIZE = 16 * 1024


class TlsLink(Link):
    def __init__(
        self,
        server: LinkOwner,
        tls: Tls,
        dialed: str | None = None,
        host: str | None = None,
        receiver: Receiver | None = None,
    ) -> None:
        super().__init__(server, dialed, receiver)
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = tls.dialing if dialed else tls.accepting
        # A certificate names neither a final dot nor an IPv6 zone (RFC 6066, 3).
        name = host and host.partition("%")[0].removesuffix(".")
        self._tls = context.wrap_bio(self._in, self._out, not dialed, name)
        self._early: list[bytes] | None = []  # what was written before the handshake ended
        self._has_ended = False
        self._made_with = tls
        self._authorities: frozenset[Authority] = frozenset()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._receive(b"")

    def _receive(self, data: bytes) -> None:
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
        if self._early is None:  # even a part of a record shows that the peer is alive
            super()._receive(b"".join(plain))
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

    def check_trust(self) -> None:
        """End the connection if the CA file no longer has the authority that admitted the peer."""
        tls = self._server.tls
        if tls and not self._has_ended and not self._authorities <= tls.authorities:
            why = "TLS: the authority of its certificate is no longer trusted"
            self._broker.refuse(self._connection, why, self._server.now())

    def _finish_handshake(self) -> None:
        if self._early is not None:
            self._tls.do_handshake()
            early, self._early = self._early, None
            self._authorities = self._made_with.authorities_of(self._tls)
            self.check_trust()  # the files may have been reloaded since the handshake began
            self.write(b"".join(early))

    def _send_records(self) -> None:
        if self._out.pending:
            super().write(self._out.read())
