"""The addresses of TBus brokers, as users type them."""

from tbus.common.address import Address, parse

from .constants import DEFAULT_PORT

_SCHEME = "tbus://"
TLS_SCHEME = "tbuss://"


def parse_address(text: str) -> Address:
    """`host:port`, `host`, `[::1]:5035` or `tbus://host:port`; else ValueError with a sentence."""
    return parse(text, _SCHEME, DEFAULT_PORT)


def parse_url(text: str, default_port: int = DEFAULT_PORT) -> tuple[Address, bool]:
    """Like `parse_address`, for callers that can speak TLS: also whether it is `tbuss://`."""
    is_tls = text.strip().lower().startswith(TLS_SCHEME)
    return parse(text, TLS_SCHEME if is_tls else _SCHEME, default_port), is_tls
