"""From a client's arguments to where it connects, and whether by TLS."""

import os
from typing import TYPE_CHECKING

from tbus.codec.wire import DEFAULT_PORT
from tbus.common.address import Address
from tbus.spec.protocols.retcp import constants as retcp
from tbus.spec.protocols.tbus.urls import parse_url

from ..core.options import SESSION_SCHEME

if TYPE_CHECKING:
    from ssl import SSLContext

File = str | os.PathLike[str]


def without_session_scheme(host: str, port: int) -> tuple[str, int, bool]:
    """The host and the port, and whether the host asked for a session."""
    if not (isinstance(host, str) and host.strip().lower().startswith(SESSION_SCHEME)):
        return host, port, False
    rest = host.strip()[len(SESSION_SCHEME) :]
    if "://" in rest:
        raise ValueError(f"{host!r} is not an address: write {SESSION_SCHEME}host:port")
    address, _ = parse_url(rest, retcp.DEFAULT_PORT if port == DEFAULT_PORT else port)
    return address.host, address.port, True


def destination(
    host: str,
    port: int,
    tls: "bool | SSLContext | None",
    cafile: File | None,
    certfile: File | None,
    keyfile: File | None,
) -> "tuple[Address, SSLContext | None]":
    is_url = isinstance(host, str) and "://" in host
    address, is_tls_url = parse_url(host, port) if is_url else (Address(host, port), False)
    has_files = any(each is not None for each in (cafile, certfile, keyfile))
    if tls is False and (is_tls_url or has_files):
        raise ValueError("tls=False cannot go with tbuss://, cafile, certfile or keyfile")
    if tls is False or (tls is None and not is_tls_url and not has_files):
        return address, None

    # Only now, so that a plain client neither waits for OpenSSL to load nor needs it.
    import ssl

    from tbus.common.tls import client_context

    if tls is None or tls is True:
        return address, client_context(cafile, certfile, keyfile)
    if not isinstance(tls, ssl.SSLContext):
        raise TypeError(f"tls must be a bool or an ssl.SSLContext, not {type(tls).__name__}")
    if has_files:
        raise ValueError("load cafile, certfile and keyfile into the SSLContext, or give only them")
    return address, tls
