"""What an operator can choose, and how a broker's address is written."""

from dataclasses import dataclass

from tbus.codec import wire

from .limits import Limits


@dataclass(frozen=True, kw_only=True)
class Settings(Limits):
    codec: wire.Codec = wire.CODEC
    is_metered: bool = False  # counts traffic by topic
    speedups: bool = True  # uses the scanner in C, if that was built
    announces_id: bool = False  # neighbours may reach it at another address than its id


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int] | None:
    """The host and port of a broker id, or None if it is not an address."""
    host, _, port = address.rpartition(":")
    if not (
        0 < len(host) < 256 and host.isprintable() and wire.SERVER_REFERENCE_SEPARATOR not in host
    ):
        return None
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        return None
    return host.removeprefix("[").removesuffix("]"), int(port)
