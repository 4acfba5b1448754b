"""From the flags' values to a running broker, whichever command line read them."""

from . import wire
from .core.limits import LARGEST_MAX_PACKET, SMALLEST_MAX_PACKET
from .core.log import Level
from .core.settings import Settings
from .server import CannotStart as CannotStart
from .server import serve

_LAST_PORT = 0xFFFF


def launch(
    *,
    ip: str,
    port: int,
    neighbor_ip: str | None,
    neighbor_port: int | None,
    client_limit: int | None,
    log_level: str,
    max_packet: int,
    codec: wire.Codec,
) -> None:
    """Serve until SIGINT or SIGTERM, or raise CannotStart with one sentence."""
    _check_range("--port", port, 0, _LAST_PORT)
    _check_range("--neighbor-port", neighbor_port, 1, _LAST_PORT)
    _check_range("--max-packet", max_packet, SMALLEST_MAX_PACKET, LARGEST_MAX_PACKET)
    if client_limit is not None and client_limit < 0:
        raise CannotStart(f"--client-limit must be 0 or more, not {client_limit}")
    level = Level.__members__.get(log_level.upper())
    if level is None:
        levels = ", ".join(Level.__members__)
        raise CannotStart(f"--log-level must be one of {levels}, not {log_level!r}")
    neighbor = (_host(neighbor_ip), neighbor_port) if neighbor_ip and neighbor_port else None
    if neighbor is None and (neighbor_ip is not None or neighbor_port is not None):
        raise CannotStart("--neighbor-ip and --neighbor-port need a value for both or for neither")
    settings = Settings(client_limit=client_limit, max_packet=max_packet, codec=codec)
    serve(_host(ip), port, neighbor, settings, level)


def _check_range(flag: str, value: int | None, lowest: int, highest: int) -> None:
    if value is not None and not lowest <= value <= highest:
        raise CannotStart(f"{flag} must be from {lowest} to {highest}, not {value}")


def _host(text: str) -> str:
    if text.count(":") == 1 or "/" in text:
        raise CannotStart(
            f"{text!r} is not a host: give only its name or address, and the port apart"
        )
    return text.strip().removeprefix("[").removesuffix("]")
