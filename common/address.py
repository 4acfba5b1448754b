"""Addresses as users type them."""

import ipaddress
import re
from typing import NamedTuple

_FORM = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^\s:/\[\]@]+))(?::(?P<port>[^:/]*))?/?")


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_unix(self) -> bool:
        """Whether `host` is the path of a Unix socket."""
        return self.host.startswith("/")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse(text: str, scheme: str, default_port: int) -> Address:
    """`host:port`, `host`, `[::1]:port` or one of them behind `scheme`; else ValueError."""
    rest = text.strip()
    if rest.lower().startswith(scheme):
        rest = rest[len(scheme) :]
    if _is_ipv6(rest):
        return Address(rest, default_port)
    match = _FORM.fullmatch(rest)
    if match is None or (match["v6"] and not _is_ipv6(match["v6"])):
        raise ValueError(
            f"{text!r} is not an address: write host:port, host, [::1]:{default_port} "
            f"or {scheme}host:port"
        )
    host, port = match["v6"] or match["host"], match["port"]
    if host.isdigit():
        raise ValueError(
            f"{text!r} names no host: for a port on this machine, write localhost:PORT"
        )
    if port is None:
        return Address(host, default_port)
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) <= 0xFFFF):
        raise ValueError(f"the port in {text!r} must be a number from 1 to 65535")
    return Address(host, int(port))


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
