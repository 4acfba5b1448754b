"""The site of TBus: the specification, rendered from `spec/`, and the toolkit's manual."""

import json
import tempfile
from importlib.resources import files
from pathlib import Path

from tbus.generators.site.builder import build_site, read_settings, read_tree, require_extra
from tbus.spec.protocols.tbus.protocol import TBus

from .api import mkdocstrings_plugin

SOURCES = Path(str(files("tbus.site")))


def build(protocol: TBus) -> dict[str, bytes]:
    """Every file of the built site, by path. The same dialect gives the same bytes."""
    require_extra("mkdocs", "material", "mkdocstrings_handlers", "pygraphviz")
    from .navigation import RuleLinks, with_generated_pages
    from .pages import generated_pages

    settings = read_settings(SOURCES / "mkdocs.yml")
    settings["nav"] = with_generated_pages(settings["nav"], protocol)
    links = f"{RuleLinks.__module__}:{RuleLinks.__name__}"
    settings["markdown_extensions"] = [{links: {"references": list(protocol.extensions)}}]
    with tempfile.TemporaryDirectory(prefix="tbus-api-") as folder:
        settings["plugins"] = [mkdocstrings_plugin(Path(folder))]
        return build_site({**_written_pages(), **generated_pages(protocol)}, settings)


def _written_pages() -> dict[str, bytes]:
    """A command's page is tagged with its name, so that a search for the name puts it first."""
    from .commands import commands

    pages = read_tree(SOURCES / "docs")
    for manual in {command.manual for command in commands() if command.manual}:
        names = [command.name for command in commands() if command.manual == manual]
        names += [name.replace(" ", "-") for name in names]  # as in `tbus-conform`
        pages[manual] = f"---\ntags: {json.dumps(names)}\n---\n\n".encode() + pages[manual]
    return pages
