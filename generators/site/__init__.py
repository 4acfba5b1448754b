"""The site: the specification rendered from the model, and the manual, built by MkDocs."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.spec.model import Model

SOURCES = Path(str(files("tbus.site")))


def build(model: Model) -> dict[str, bytes]:
    """Every file of the built site, by path. The same model gives the same bytes."""
    if not (find_spec("mkdocs") and find_spec("material")):
        raise CannotDo("this target needs the site extra: pip install '.[site]' in the project")
    from .pages import generated_pages

    with tempfile.TemporaryDirectory(prefix="tbus-site-") as folder:
        docs, built = Path(folder, "docs"), Path(folder, "built")
        shutil.copytree(SOURCES / "docs", docs, copy_function=shutil.copyfile)
        for name, text in generated_pages(model).items():
            (docs / name).parent.mkdir(parents=True, exist_ok=True)
            (docs / name).write_text(text, "utf-8")
        _tag_manuals(docs)
        _run_mkdocs(model, docs, built)
        _replace_search(built)
        paths = sorted(path for path in built.rglob("*") if path.is_file())
        found = {path.relative_to(built).as_posix(): path for path in paths}
        return {name: path.read_bytes() for name, path in found.items() if _is_needed(name)}


def _tag_manuals(docs: Path) -> None:
    """Search puts the page that is tagged with a command first."""
    from .commands import commands

    for manual in {command.manual for command in commands()}:
        names = [command.name for command in commands() if command.manual == manual]
        text = (docs / manual).read_text("utf-8")
        (docs / manual).write_text(f"---\ntags: {json.dumps(names)}\n---\n\n{text}", "utf-8")


def _run_mkdocs(model: Model, docs: Path, built: Path) -> None:
    from mkdocs.commands.build import build as build_pages
    from mkdocs.config import load_config
    from mkdocs.exceptions import MkDocsException

    from .narrow_screens import NarrowScreens
    from .navigation import RuleLinks, with_generated_pages

    with _complaints() as complaints, _without_date():
        try:
            config = load_config(
                str(SOURCES / "mkdocs.yml"), docs_dir=str(docs), site_dir=str(built), strict=True
            )
            config.nav = with_generated_pages(config.nav, model)
            config.markdown_extensions += [RuleLinks(), NarrowScreens()]  # type: ignore[list-item]
            config.plugins.on_startup(command="build", dirty=False)
            build_pages(config)
        except MkDocsException as error:
            raise CannotDo(f"the site does not build: {'; '.join(complaints) or error}") from None


def _replace_search(built: Path) -> None:
    [worker] = built.glob("assets/javascripts/workers/search.*.js")
    worker.write_bytes(files(__name__).joinpath("runtime/search.js").read_bytes())


def _is_needed(name: str) -> bool:
    """Without its address, a site's error page and map would point at the wrong place."""
    if name.startswith(("404.", "sitemap.")):
        return bool(os.environ.get("TBUS_SITE_URL"))
    return not re.search(r"/lunr/|/workers/.*\.map$", name)  # of the theme's own search


@contextlib.contextmanager
def _complaints() -> Iterator[list[str]]:
    """MkDocs' warnings, which a strict build fails on."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger, collector = logging.getLogger("mkdocs"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield messages
    finally:
        logger.removeHandler(collector)


@contextlib.contextmanager
def _without_date() -> Iterator[None]:
    is_set = "SOURCE_DATE_EPOCH" in os.environ
    os.environ.setdefault("SOURCE_DATE_EPOCH", "0")
    try:
        yield
    finally:
        if not is_set:
            del os.environ["SOURCE_DATE_EPOCH"]
