"""A token in CONNECT, and the refusals that go with it."""

from collections.abc import Callable

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.auth import BAD_TOKEN, NOT_AUTHORIZED

from ..core.options import Options
from ..errors import Disconnected


class TokenLogin:
    """The core's `Login`. Nothing else sees the token, if there is one."""

    def __init__(self, options: Options) -> None:
        token = options.token
        if token is not None and not callable(token):
            _check(token)
        self._source = token
        self._may_leave_host = options.allow_plain_token or options.tls is not None
        self._wire_format = options.wire_format
        self._sent = ""

    def encode(self, connect: wire.Connect) -> bytes:
        if self._source is None:
            return self._wire_format.codec.encode(connect)
        extended = self._wire_format.extended
        frame: bytes = extended.CODEC.encode(
            extended.Connect(
                clean_start=connect.clean_start,
                keep_alive=connect.keep_alive,
                client_id=connect.client_id,
                has_token=True,
                token=self.token(),
            )
        )
        return frame

    def token(self) -> str:
        self._sent = _fresh(self._source) if callable(self._source) else self._source or ""
        return self._sent

    def redact(self, text: str | None) -> str | None:
        return text.replace(self._sent, "[token]") if text and self._sent else text

    def hint(self, connack_code: int) -> str:
        if self._source is None:
            return "; this client has no token" if connack_code == BAD_TOKEN else ""
        is_malformed = connack_code == wire.ConnackReason.MALFORMED_PACKET
        return "; a broker without the auth extension takes no token" if is_malformed else ""

    def is_final_refusal(self, connack_code: int) -> bool:
        return connack_code in (BAD_TOKEN, NOT_AUTHORIZED)

    def is_final_disconnect(self, code: int) -> bool:
        """A fresh token may succeed where one that has expired cannot."""
        return code == NOT_AUTHORIZED and not callable(self._source)

    def objection_to(self, host: str) -> Disconnected | None:
        """A host name passes here. It is checked again once its IP address is known."""
        if self._source is None or self._may_leave_host or not _is_remote(host):
            return None
        return Disconnected(
            f"the token would travel to {host} unencrypted: use TLS (tbuss://), "
            "or allow that with allow_plain_token (--allow-plain-token in the shell)"
        )


def _check(token: object) -> None:
    if not isinstance(token, str):
        raise TypeError(f"a token must be str, or a callable, not {type(token).__name__}")
    if not (token and token.isprintable()):
        raise ValueError("a token must be one line of text that is not empty")


def _fresh(source: Callable[[], str]) -> str:
    try:
        token = source()
    except Exception as error:
        problem = f"raised {type(error).__name__}"  # its text may hold a secret
    else:
        if isinstance(token, str) and token and token.isprintable():
            return token
        problem = f"must return one line of text, and this {type(token).__name__} is none"
    raise Disconnected(f"no token to connect with: the callable {problem}")


def _is_remote(host: str) -> bool:
    import ipaddress

    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return not (address.is_loopback or address.is_unspecified)
