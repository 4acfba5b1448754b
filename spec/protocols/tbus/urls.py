"""The addresses of TBus brokers, as users type them."""

from tbus.common.address import Address, parse
from tbus.common.sockets import check_path

from .constants import DEFAULT_PORT

_SCHEME = "tbus://"
TLS_SCHEME = "tbuss://"
UNIX_SCHEME = "tbus+unix://"


class UnixAddress(Address):
    """Its host is the socket's path, and its port means nothing."""

    def __str__(self) -> str:
        return UNIX_SCHEME + self.host


def parse_address(text: str) -> Address:
    """`host:port`, `host`, `[::1]:5035` or `tbus://host:port`; else ValueError with a sentence."""
    return parse(text, _SCHEME, DEFAULT_PORT)


def parse_url(text: str, default_port: int = DEFAULT_PORT) -> tuple[Address, bool]:
    """Like `parse_address`, for a user's own choice: also whether it is `tbuss://`.

    Only this takes `tbus+unix:///path`, so no broker can refer a client to a Unix socket.
    """
    if text.strip().lower().startswith(UNIX_SCHEME):
        return _parse_unix(text.strip()[len(UNIX_SCHEME) :], default_port), False
    if text.startswith("/"):
        raise ValueError(f"{text!r} is not an address: for a socket, write {UNIX_SCHEME}{text}")
    is_tls = text.strip().lower().startswith(TLS_SCHEME)
    return parse(text, TLS_SCHEME if is_tls else _SCHEME, default_port), is_tls


def _parse_unix(path: str, port: int) -> UnixAddress:
    if not path.startswith("/") or path.endswith("/") or "\0" in path:
        raise ValueError(
            f"{UNIX_SCHEME + path!r} names no socket: write its whole path, as in "
            f"{UNIX_SCHEME}/run/tbus.sock"
        )
    try:
        check_path(path)
    except OSError as error:
        raise ValueError(f"cannot use {path!r}: {error}") from None
    return UnixAddress(path, port)
