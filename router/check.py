"""What `--check` prints."""

import sys
from collections.abc import Iterator
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.common.textfile import encoding_of

from .config import Config
from .event import Invalid
from .port import Message
from .routes import destinations, matching


def overview(config: Config) -> Iterator[str]:
    for route in config.routes:
        is_safe = not any(config.ports[name].is_best_effort for name in (route.source, *route.to))
        yield f"route {route.name}: {'at least once' if is_safe else 'best effort'}"
    used = config.in_role("source") | config.in_role("destination")
    for name in config.ports:
        if name not in used:
            yield f"port {name}: in no route, so it is not opened"


def journey(config: Config, path: Path, only_from: str | None) -> Iterator[str]:
    """Where the event in a file would go from each source."""
    sources = config.in_role("source")
    if only_from is not None and only_from not in sources:
        raise CannotDo(f"--from must be one of {', '.join(sources)}")
    message = Message(_read(path))
    for name in [only_from] if only_from else sources:
        try:
            routes = matching(config.routes, name, sources[name].decode(message))
        except Invalid as error:
            yield f"from {name}: to {config.dead_letter.name}, as it is not a CloudEvent: {error}"
            continue
        if routes:
            by = ", ".join(route.name for route in routes)
            yield f"from {name}: to {', '.join(destinations(routes))} (by {by})"
        else:
            yield f"from {name}: nowhere, as no route matches"


def _read(path: Path) -> bytes:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise CannotDo(f"cannot read {path}: {error.strerror}") from None
    return data.decode("utf-16", "replace").encode() if encoding_of(data) == "utf-16" else data
