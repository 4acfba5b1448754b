"""From a client's arguments to where it connects, and whether by TLS."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tbus.codec.wire import DEFAULT_PORT
from tbus.common.address import Address
from tbus.spec.protocols.retcp import constants as retcp
from tbus.spec.protocols.tbus.urls import parse_url

from ..core.options import SESSION_SCHEME

if TYPE_CHECKING:
    from ssl import SSLContext

File = str | os.PathLike[str]


class Destination(NamedTuple):
    address: Address
    is_tls: bool = False
    has_session: bool = False


def destinations(host: str | Sequence[str], port: int) -> list[Destination]:
    if isinstance(host, str) and "/" not in host and "," not in host:
        return [Destination(Address(host, port))]
    hosts = host.split(",") if isinstance(host, str) else host
    if not (isinstance(hosts, Sequence) and hosts and all(isinstance(it, str) for it in hosts)):
        raise ValueError(f'the host must be a str, or a list like ["a:5035", "b"], not {host!r}')
    found = [_parse(each, port) for each in hosts]
    if len({(each.is_tls, each.has_session) for each in found}) > 1:
        raise ValueError(f"all addresses must have the same scheme, unlike {', '.join(hosts)}")
    return found


def _parse(host: str, port: int) -> Destination:
    host, port, has_session = without_session_scheme(host, port)
    if has_session:
        return Destination(Address(host, port), has_session=True)
    return Destination(*parse_url(host, port))


def without_session_scheme(host: str, port: int) -> tuple[str, int, bool]:
    """The host and the port, and whether the host asked for a session."""
    if not host.strip().lower().startswith(SESSION_SCHEME):
        return host, port, False
    rest = host.strip()[len(SESSION_SCHEME) :]
    if "://" in rest:
        raise ValueError(f"{host!r} is not an address: write {SESSION_SCHEME}host:port")
    address, _ = parse_url(rest, retcp.DEFAULT_PORT if port == DEFAULT_PORT else port)
    return address.host, address.port, True


def tls_context(
    is_tls_url: bool,
    tls: "bool | SSLContext | None",
    cafile: File | None,
    certfile: File | None,
    keyfile: File | None,
) -> "SSLContext | None":
    has_files = any(each is not None for each in (cafile, certfile, keyfile))
    if tls is False and (is_tls_url or has_files):
        raise ValueError("tls=False cannot go with tbuss://, cafile, certfile or keyfile")
    if tls is False or (tls is None and not is_tls_url and not has_files):
        return None

    # Only now, so that a plain client neither waits for OpenSSL to load nor needs it.
    import ssl

    from tbus.common.tls import client_context

    if tls is None or tls is True:
        return client_context(cafile, certfile, keyfile)
    if not isinstance(tls, ssl.SSLContext):
        raise TypeError(f"tls must be a bool or an ssl.SSLContext, not {type(tls).__name__}")
    if has_files:
        raise ValueError("load cafile, certfile and keyfile into the SSLContext, or give only them")
    return tls
