"""Broker addresses as users type them."""

import ipaddress
import re
from typing import NamedTuple

from tbus.spec.constants import DEFAULT_PORT

_SCHEME = "tbus://"
_FORM = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^\s:/\[\]@]+))(?::(?P<port>[^:/]*))?/?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """`host:port`, `host`, `[::1]:5035` or `tbus://host:port`; else ValueError with a sentence."""
    rest = text.strip()
    if rest.lower().startswith(_SCHEME):
        rest = rest[len(_SCHEME) :]
    if _is_ipv6(rest):
        return Address(rest, DEFAULT_PORT)
    match = _FORM.fullmatch(rest)
    if match is None or (match["v6"] and not _is_ipv6(match["v6"])):
        raise ValueError(
            f"{text!r} is not an address: write host:port, host, [::1]:{DEFAULT_PORT} "
            f"or {_SCHEME}host:port"
        )
    host, port = match["v6"] or match["host"], match["port"]
    if host.isdigit():
        raise ValueError(
            f"{text!r} names no host: for a port on this machine, write localhost:PORT"
        )
    if port is None:
        return Address(host, DEFAULT_PORT)
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) <= 0xFFFF):
        raise ValueError(f"the port in {text!r} must be a number from 1 to 65535")
    return Address(host, int(port))


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
