"""Reading a token however it was saved, and where it may go without TLS."""

import ipaddress
import json
import re
from pathlib import Path

JWT = re.compile(r"[\w-]{8,}\.[\w-]+\.[\w-]*", re.ASCII)
JWT_IN_TEXT = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]+\.[\w-]*", re.ASCII)
_SPACES = re.compile(r"[\s\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]")
_LARGEST_FILE = 1 << 20


def read_token(flag: str, path: Path) -> str:
    """Raises ValueError with a sentence that repeats no part of the token."""
    if JWT_IN_TEXT.search(str(path)):
        raise ValueError(f"{flag} takes the name of a file, not the token itself")
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    # Like JSON, a token begins with ASCII, so its encoding shows even without a BOM.
    token = _SPACES.sub("", data.decode(json.detect_encoding(data), "replace"))
    if len(data) > _LARGEST_FILE or not JWT.fullmatch(token):
        raise ValueError(f"{path} does not hold a token: a JWT is three parts joined by dots")
    return token


def is_loopback(peer_ip: str) -> bool:
    """Give it the address of a connected socket: a name may resolve otherwise the next time."""
    try:
        address = ipaddress.ip_address(peer_ip)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
