"""The broker's flags, as data: `tbus-broker` and the standalone broker each parse these."""

from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any, NamedTuple

from .core.limits import KIB, LARGEST_MAX_PACKET, MIB, SMALLEST_MAX_PACKET, Limits
from .core.log import Level

SIZE = "BYTES"
OWNER_ONLY = "600"
_LAST_PORT = 0xFFFF
_DEFAULTS = Limits()


class Flag(NamedTuple):
    name: str
    kind: Any  # str, int, bool, or list for a flag that is repeated. A size is given as a str.
    metavar: str | None
    help: str
    default: Any = None
    lowest: int = 0
    highest: int | None = None

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")


def declare(parser: ArgumentParser, declared: Iterable[Flag]) -> None:
    for flag in declared:
        how: dict[str, Any] = {"action": "store_true"}
        if flag.kind is not bool:
            how = {"action": "append"} if flag.kind is list else {"type": flag.kind}
            how["metavar"] = flag.metavar
        shown = f" (default: {flag.default})" if flag.default else ""
        help_text = (flag.help + shown).replace("%", "%%")
        parser.add_argument(flag.spelling, default=flag.default, help=help_text, **how)


def _count(name: str, help_text: str) -> Flag:
    return Flag(name, int, "N", help_text, getattr(_DEFAULTS, name), lowest=1)


def _size(name: str, help_text: str, lowest: int, highest: int | None = None) -> Flag:
    size = getattr(_DEFAULTS, name)
    shown = f"{size // MIB}M" if size >= MIB else f"{size // KIB}k"
    return Flag(name, str, SIZE, help_text, shown, lowest, highest)


def flags(default_port: int) -> tuple[Flag, ...]:
    # fmt: off
    return (
        Flag("ip", str, "ADDRESS", "Where to listen.", "127.0.0.1"),
        Flag("port", int, "N", "0 picks a free port, and logs it.", default_port, 0, _LAST_PORT),
        Flag("unix", str, "PATH", "Listen on this Unix socket too, always without TLS."),
        Flag("unix_mode", str, "OCTAL", "Its permissions; 660 lets its group in.", OWNER_ONLY),
        Flag("unix_only", bool, None, "Open no TCP port for TBus.", False),
        Flag("advertise", str, "HOST", "The broker's id, as host or host:port."),
        Flag("neighbor_ip", str, "ADDRESS", "Join the mesh of the broker there."),
        Flag("neighbor_port", int, "N", "That broker's port.", None, 1, _LAST_PORT),
        Flag("log_level", str, "LEVEL", f"One of {', '.join(Level.__members__)}.", "INFO"),
        Flag("log_format", str, "FORMAT", "text or json.", "text"),
        Flag("http_port", int, "N", "Serve the status page and metrics.", None, 0, _LAST_PORT),
        Flag("http_ip", str, "ADDRESS", "Where to serve them.", "127.0.0.1"),
        Flag("certfile", str, "FILE", "Speak only TLS, with this certificate chain (PEM)."),
        Flag("keyfile", str, "FILE", "Its private key, unless that is in the same file."),
        Flag("cafile", str, "FILE", "Verify neighbours and clients by these authorities."),
        Flag("require_client_cert", bool, None, "Refuse peers without a certificate.", False),
        Flag("client_limit", int, "N", "The most clients at a time; by default, any number."),
        _size("max_packet", "The largest packet that a client may send, with its header.",
              SMALLEST_MAX_PACKET, LARGEST_MAX_PACKET),
        _size("max_topic_length", "The longest topic, filter or client id.", 64),
        _count("max_topic_depth", "The most levels in a topic or filter."),
        _count("max_subscriptions", "The most subscriptions of one client."),
        _count("max_open_requests", "The most open requests of one client."),
        _size("max_stored", "The most bytes in the store.", 0),
        _count("max_pending", "The most connections that have not sent CONNECT yet."),
        _size("max_queued", "The most bytes that wait for one slow reader.", MIB),
        _size("max_total", "For all clients together, the most bytes each of queues, unfinished"
              " packets, subscriptions and open requests.", MIB),
    )
    # fmt: on
