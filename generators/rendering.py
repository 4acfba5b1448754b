"""What the targets share: a folder with `templates/` to render and `runtime/` to copy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from tbus.common.version import VERSION
from tbus.spec.schema.names import snake_case


def templates(target_file: str, **filters: Callable[..., Any]) -> jinja2.Environment:
    """The templates beside a target's `__file__`."""
    return environment_for(Path(target_file).with_name("templates"), **filters)


def environment_for(folder: Path, **filters: Callable[..., Any]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(snake=snake_case, hex=lambda value: f"0x{value:02X}")
    environment.filters.update(filters)
    environment.globals["version"] = VERSION
    return environment


def sources(folder: Path, into: str = "") -> dict[str, str]:
    """The files below `folder`, by their path in the output."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        into + path.as_posix(): (folder / path).read_text("utf-8")
        for path in paths
        if not any(part.startswith((".", "__pycache__")) for part in path.parts)
    }
