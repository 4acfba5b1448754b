"""The configuration file."""

import functools
import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from msgspec import Meta, Struct, field

from tbus.common.errors import CannotDo
from tbus.common.textfile import encoding_of

from . import NEEDS_EXTRA, filters
from .credentials import Secret
from .loops import find_loop
from .naming import default_name
from .port import Context, NetworkPort, Port, Role
from .routes import Route
from .tables import BadSetting, convert, line_of, spelled, under

ENTRY_POINTS = "tbus.router.ports"
DEFAULT_DEAD_LETTER = "dead-letter"
_SPARE = "dead-letter.file"
_VERSION = 1
_LARGEST_FILE = 1 << 20
_NAME = re.compile(r"[\w.-]{1,64}")


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """Each holds for every source by itself."""

    max_pending: Annotated[int, Meta(ge=1, le=65535)] = 1000
    max_pending_bytes: Annotated[int, Meta(ge=1)] = 64 << 20
    max_age: Annotated[float, Meta(gt=0, le=1e9)] = 900.0
    max_repeats: Annotated[int, Meta(ge=1)] = 16


class _RouteTable(Struct, forbid_unknown_fields=True):
    source: str = field(name="from")
    to: str | Annotated[list[str], Meta(min_length=1)]
    filter: Any = None
    name: Annotated[str, Meta(min_length=1)] | None = None


class _File(Struct, forbid_unknown_fields=True):
    version: int
    ports: dict[str, Any]
    routes: Annotated[list[Any], Meta(min_length=1)]
    name: Annotated[str, Meta(min_length=1)] | None = None
    dead_letter: str = DEFAULT_DEAD_LETTER
    limits: Any = {}


@dataclass(frozen=True)
class Config:
    name: str  # of this router, which its sessions at the brokers go by
    ports: Mapping[str, Port]
    routes: tuple[Route, ...]
    dead_letter: Port
    spare: Port  # a file, for the letters that `dead_letter` cannot take
    limits: Limits

    def in_role(self, role: Role) -> dict[str, Port]:
        if role == "source":
            names = [route.source for route in self.routes]
        else:
            names = [*(name for route in self.routes for name in route.to), self.dead_letter.name]
        return {name: self.ports[name] for name in names}


def load(path: Path) -> Config:
    """Raises CannotDo with the line and the key."""
    text = _read(path)
    try:
        return _build(tomllib.loads(text), Path(os.path.abspath(path)))
    except tomllib.TOMLDecodeError as error:
        why, _, place = str(error).rpartition(" (at ")
        line = match[0] if (match := re.search(r"\d+", place)) else len(text.splitlines())
        raise CannotDo(f"{path}, line {line}: this is not TOML: {why}") from None
    except RecursionError:
        raise CannotDo(f"{path}: its tables are nested too deeply") from None
    except BadSetting as fault:
        line = line_of(text, fault.key)
        raise CannotDo(f"{path}, line {line}: {spelled(fault.key)}: {fault}") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise CannotDo(f"{path} is over the limit of {_LARGEST_FILE >> 20} MiB")
        return data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise CannotDo(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CannotDo(f"{path} is not UTF-8 text (see byte {error.start})") from None


def _build(document: dict[str, Any], path: Path) -> Config:
    if document.get("version") != _VERSION:
        raise BadSetting(
            f"this release reads files that begin with version = {_VERSION}", "version"
        )
    file = convert(document, _File)
    router = file.name or default_name(path)
    default = {"url": "file:" + quote(os.fsencode(f"{path.stem}.dead-letters.jsonl"))}
    if file.dead_letter == DEFAULT_DEAD_LETTER:
        file.ports.setdefault(DEFAULT_DEAD_LETTER, default)
    ports = {}
    for name, table in file.ports.items():
        with under("ports", name):
            ports[name] = _port(name, table, router, path.parent)
    routes: list[Route] = []
    for index, table in enumerate(file.routes):
        with under("routes", index):
            routes.append(_route(convert(table, _RouteTable), ports, routes))
    _check_name(file.dead_letter, ports, "dead_letter")
    if (spare := ports[file.dead_letter]).url.scheme != "file":
        spare = _port(_SPARE, default, router, path.parent)
    with under("limits"):
        limits = convert(file.limits, Limits)
    config = Config(router, ports, tuple(routes), ports[file.dead_letter], spare, limits)
    _check_roles(config)
    if loop := find_loop(routes, ports):
        names = ", ".join(route.name for route in loop)
        why = f"an event would come back to {loop[0].source} for ever, by way of {names}"
        raise BadSetting(f"this route would loop: {why}", "routes", routes.index(loop[-1]), "to")
    return config


def _port(name: str, table: object, router: str, folder: Path) -> Port:
    if not _NAME.fullmatch(name):
        raise BadSetting("a port's name is up to 64 letters, digits, dots, - and _")
    with under("url"):
        if not isinstance(table, dict) or "url" not in table:
            raise BadSetting("this key is missing")
        text = table["url"]
        if not isinstance(text, str):
            text = convert(text, Secret).read(folder)
        try:
            url = urlsplit(text.strip())
        except ValueError:
            raise BadSetting("this is not a URL") from None
        kind = _port_class(url.scheme)
    for key in ("password", "token"):
        if isinstance(table.get(key), str) and issubclass(kind, NetworkPort):
            raise BadSetting('a secret is written as { env = "NAME" } or { file = "path" }', key)
    digest = hashlib.sha256(ascii((router, name)).encode()).hexdigest()
    context = Context(name, url, folder, f"tbusroute{digest[:14]}")  # what any MQTT broker takes
    port = kind(convert(table, kind.SETTINGS), context)
    settings = port.settings
    if settings.mode == "binary" and port.binding is None:
        raise BadSetting("this transport has no binary mode", "mode")
    if settings.mode and settings.unwrap:
        raise BadSetting("an unwrapped message has no content mode", "mode")
    if settings.wrap and "" in (settings.wrap.type, settings.wrap.source):
        raise BadSetting("neither the type nor the source may be empty", "wrap")
    return port


@functools.cache
def _port_class(scheme: str) -> type[Port]:
    known = entry_points(group=ENTRY_POINTS)
    if scheme not in known.names:
        raise BadSetting(f"its scheme must be one of {', '.join(sorted(known.names))}")
    try:
        kind: type[Port] = known[scheme].load()
    except ImportError as error:
        is_ours = known[scheme].module.startswith(f"{__package__}.")
        why = NEEDS_EXTRA if is_ours else f"cannot be loaded: {error}"
        raise BadSetting(f"this kind of port {why}") from None
    return kind


def _route(table: _RouteTable, ports: Mapping[str, Port], earlier: list[Route]) -> Route:
    to = tuple(dict.fromkeys([table.to] if isinstance(table.to, str) else table.to))
    _check_name(table.source, ports, "from")
    for each in to:
        _check_name(each, ports, "to")
    name = table.name or f"{table.source}->{','.join(to)}"
    if any(route.name == name for route in earlier):
        if table.name:
            raise BadSetting("another route has this name", "name")
        name += f"#{len(earlier) + 1}"
    with under("filter"):
        wanted = filters.AllOf() if table.filter is None else filters.parse(table.filter)
    return Route(name, table.source, to, wanted)


def _check_name(name: str, ports: Mapping[str, Port], key: str) -> None:
    if name not in ports:
        raise BadSetting(f"no port is called {name!r}; there are {', '.join(ports)}", key)


def _check_roles(config: Config) -> None:
    roles: tuple[Role, ...] = ("source", "destination")
    for role in roles:
        for name, port in config.in_role(role).items():
            with under("ports", name):
                port.check(role)
                if not (port.confirms(role) or port.is_best_effort):
                    why = f"as a {role}, this port cannot confirm events, and so may lose some"
                    raise BadSetting(
                        f'{why}: accept that with delivery = "best-effort"', "delivery"
                    )
    owners: dict[object, str] = {}
    for name, port in config.in_role("source").items():
        if (claim := port.claim()) and owners.setdefault(claim, name) != name:
            raise BadSetting(f"{owners[claim]} has this session or address already", "ports", name)
