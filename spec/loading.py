"""Finds the protocol that a user names: a built-in one, or a file of stock Construct."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import construct

from tbus.common.errors import CannotDo
from tbus.common.textfile import nearest

from .protocol import Protocol, Sender
from .schema import SchemaError
from .schema.names import identifier

T = TypeVar("T")

_BUILT_IN = Path(__file__).with_name("protocols")
_SIDES: dict[str, Sender] = {"FROM_CLIENT": "client", "FROM_SERVER": "server"}


def built_in_names() -> list[str]:
    return sorted(path.parent.name for path in _BUILT_IN.glob("*/protocol.py"))


def load_protocol(name_or_file: str | Path) -> Protocol:
    """A file is run as Python. Raises CannotDo, with a sentence for the user."""
    name, path = str(name_or_file).strip().lower(), Path(name_or_file).expanduser()
    if isinstance(name_or_file, str) and name in built_in_names():
        protocol: Protocol = importlib.import_module(
            f".protocols.{name}.protocol", __package__
        ).default()
        return protocol
    if not path.is_file():
        if path.suffix or len(path.parts) > 1 or path.exists():
            raise CannotDo(f"there is no file {path}")
        known = built_in_names()
        raise CannotDo(
            f"there is no protocol {name!r}; the nearest is {nearest(name, known)!r}, "
            f"of {', '.join(known)}. For a schema of your own, name its .py file"
        )
    return load_file(path, _protocol)


def load_file(path: Path, read: Callable[[Path, dict[str, Any]], T]) -> T:
    """Runs a user's file, and gives what `read` makes of its names. Raises CannotDo."""
    if not path.is_file():
        raise CannotDo(f"there is no file {path}")
    try:
        return read(path.absolute(), _run(path))
    except SchemaError as error:
        raise CannotDo(f"{path}: {error}") from None
    except RecursionError:
        raise CannotDo(f"{path}: its constructs or expressions are nested too deep") from None


def _run(path: Path) -> dict[str, Any]:
    sys.path.insert(0, folder := str(path.absolute().parent))  # it may import its neighbours
    try:
        with redirect_stdout(sys.stderr):  # our own output may be JSON
            return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        why = getattr(error, "msg", error)
        raise CannotDo(f"{_place_of(error, path)}: {type(error).__name__}: {why}") from None
    finally:
        sys.path.remove(folder)


def _place_of(error: BaseException, path: Path) -> str:
    """The last line that Python reached in the file, or in one of its neighbours."""
    places = [(at.filename, at.lineno) for at in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    folder = path.absolute().parent
    for name, line in reversed(places):
        if line and Path(name).is_file() and Path(name).absolute().parent == folder:
            return f"{path.with_name(Path(name).name)}, line {line}"
    return str(path)


def _protocol(path: Path, names: dict[str, Any]) -> Protocol:
    given = [name for name in ("PACKET", *_SIDES) if name in names]
    if not given and names.keys() & {"TOPICS", "SERVICES"}:
        raise SchemaError("it declares topics or services; give it to tbus gen with --services")
    if given not in (["PACKET"], [*_SIDES]):
        has = f"has {' and '.join(given)}" if given else "has none of them"
        raise SchemaError(f"it must define PACKET, or both FROM_CLIENT and FROM_SERVER, and {has}")
    for name in given:
        if not isinstance(names[name], construct.Construct):
            raise SchemaError(f"{name} must be a construct, not {type(names[name]).__name__}")
    port = names.get("PORT")
    if not (isinstance(port, int) and not isinstance(port, bool) and 0 < port < 1 << 16):
        raise SchemaError("it must set PORT to the server's TCP port, a number from 1 to 65535")
    first, *others = (
        Protocol(
            title=path.stem,
            port=int(port),
            doc=(names.get("__doc__") or "").strip(),
            packets=(
                construct.Renamed(
                    names[name], name if name in _SIDES else identifier(path.stem, "packet")
                ),
            ),
            source=path,
            handshake=_handshake(names.get("HANDSHAKE", ()), names[given[0]]),
            variant=name.lower() if name in _SIDES else "",
            sender=_SIDES.get(name),
        )
        for name in given
    )
    protocol = replace(first, other_variants=tuple(others))
    for variant in protocol.variants:
        _ = variant.schema  # refused now, and not in the middle of some job
    return protocol


def _handshake(given: Any, packet: Any) -> tuple[bytes, ...]:
    """Bytes, or values that the client's packet builds; or a list of either."""
    try:
        return tuple(
            bytes(each) if isinstance(each, bytes | bytearray) else packet.build(each)
            for each in (given if isinstance(given, list | tuple) else [given])
        )
    except Exception as error:  # Construct lets through whatever a wrong value causes
        why = " ".join(f"{type(error).__name__}: {error}".split())
        raise SchemaError(f"HANDSHAKE must be bytes, or a packet's fields ({why})") from None
