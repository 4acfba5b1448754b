"""From the flags' values to a running broker, whichever command line read them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.urls import UNIX_SCHEME

from . import status
from .core.broker import Broker
from .core.limits import Limits
from .core.log import Level
from .core.settings import Settings, join_address, split_address
from .errors import CannotStart as CannotStart
from .options import OWNER_ONLY, SIZE, Flag, flags
from .shell.certificates import TlsFiles, load_tls
from .shell.extension import Extension
from .shell.listening import Place, UnixPlace
from .shell.server import serve

_SIZE = re.compile(r"(-?\d{1,18}) ?(?:([kmg])i?)?b?", re.IGNORECASE)


def launch(
    *,
    codec: wire.Codec,
    more_flags: Sequence[Flag] = (),
    extend: Callable[[Broker, Mapping[str, Any]], list[Extension]] = lambda *_: [],
    **given: Any,
) -> None:
    """Serve until SIGINT or SIGTERM, or raise CannotStart with one sentence."""
    declared = (*flags(wire.DEFAULT_PORT), *more_flags)
    values = {flag.name: checked(flag, given[flag.name]) for flag in declared}
    level = Level.__members__.get(values["log_level"].upper())
    if level is None:
        levels = ", ".join(Level.__members__)
        raise CannotStart(f"--log-level must be one of {levels}, not {values['log_level']!r}")
    if values["log_format"].lower() not in ("text", "json"):
        raise CannotStart(f"--log-format must be text or json, not {values['log_format']!r}")
    neighbor_ip, neighbor_port = values["neighbor_ip"], values["neighbor_port"]
    neighbor = (_host(neighbor_ip), neighbor_port) if neighbor_ip and neighbor_port else None
    if neighbor is None and (neighbor_ip is not None or neighbor_port is not None):
        raise CannotStart("--neighbor-ip and --neighbor-port need a value for both or for neither")
    http_port = values["http_port"]
    if http_port is not None:
        status.check_installed()
    place = Place(
        address=(_host(values["ip"]), values["port"]),
        unix=unix_place(values),
        advertised=_advertised(values["advertise"]),
        neighbor=neighbor,
        http=None if http_port is None else (_host(values["http_ip"]), http_port),
        tls=load_tls(TlsFiles(*(values[name] for name in TlsFiles._fields))),
    )
    limits = {field.name: values[field.name] for field in fields(Limits)}
    settings, logs_json = Settings(**limits, codec=codec), values["log_format"].lower() == "json"
    serve(place, settings, level, logs_json, lambda broker: extend(broker, values))


def checked(flag: Flag, value: Any) -> Any:
    if flag.metavar == SIZE:
        if not (found := _SIZE.fullmatch(value.strip())):
            raise CannotStart(f"{flag.spelling} must be a size such as 4096 or 16M, not {value!r}")
        value = int(found[1]) << 10 * " kmg".index((found[2] or " ").lower())
    if type(value) is not int:
        return value
    if flag.highest is not None and not flag.lowest <= value <= flag.highest:
        raise CannotStart(
            f"{flag.spelling} must be from {flag.lowest} to {flag.highest}, not {value}"
        )
    if value < flag.lowest:
        raise CannotStart(f"{flag.spelling} must be {flag.lowest} or more, not {value}")
    return value


def unix_place(values: Mapping[str, Any]) -> UnixPlace | None:
    path, mode, is_alone = values["unix"], values["unix_mode"].strip(), values["unix_only"]
    if not path:
        if path is not None or is_alone or mode != OWNER_ONLY:
            raise CannotStart("--unix needs a path, and --unix-mode and --unix-only need --unix")
        return None
    if not re.fullmatch(r"0?[0-7]{3}", mode):
        raise CannotStart(f"--unix-mode must be three octal digits such as 660, not {mode!r}")
    if is_alone and values["neighbor_ip"]:
        raise CannotStart("--unix-only cannot go with --neighbor-ip: a mesh needs a TCP port")
    return UnixPlace(path.removeprefix(UNIX_SCHEME), int(mode, 8), is_alone)


def _host(text: str) -> str:
    if text.count(":") == 1 or "/" in text:
        raise CannotStart(
            f"{text!r} is not a host: give only its name or address, and the port apart"
        )
    return text.strip().removeprefix("[").removesuffix("]")


def _advertised(text: str | None) -> tuple[str, int | None] | None:
    if text is None:
        return None
    text = text.strip()
    has_port = text.count(":") == 1 or "]:" in text
    found = split_address(text if has_port else join_address(text.strip("[]"), 1))
    if found is None or found[0] in ("0.0.0.0", "::") or re.search(r"[\s/]", text):
        raise CannotStart(f"--advertise must be a host that others can reach, not {text!r}")
    return found[0], found[1] if has_port else None
