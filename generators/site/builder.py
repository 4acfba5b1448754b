"""Runs MkDocs on pages that are in memory, with our theme settings, styles and search."""

import contextlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tbus.common.errors import CannotDo

_STATIC = Path(__file__).with_name("static")


def require_extra(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise CannotDo("this target needs the site extra: pip install '.[site]' in the project")


def build_site(pages: Mapping[str, str | bytes], settings: Mapping[str, Any]) -> dict[str, bytes]:
    """`pages` are the source files, by path. `settings` add to those of `static/mkdocs.yml`."""
    require_extra("mkdocs", "material")
    with tempfile.TemporaryDirectory(prefix="site-") as folder:
        docs, built = Path(folder, "docs"), Path(folder, "built")
        shutil.copytree(_STATIC / "assets", docs / "assets", copy_function=shutil.copyfile)
        for name, page in pages.items():
            (docs / name).parent.mkdir(parents=True, exist_ok=True)
            (docs / name).write_bytes(page.encode() if isinstance(page, str) else page)
        _run_mkdocs({**settings, "docs_dir": str(docs), "site_dir": str(built)})
        [worker] = built.glob("assets/javascripts/workers/search.*.js")
        shutil.copyfile(_STATIC / "search.js", worker)
        has_address = bool(settings.get("site_url"))
        return {
            name: data for name, data in read_tree(built).items() if _is_needed(name, has_address)
        }


def read_tree(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def read_settings(path: Path) -> dict[str, Any]:
    from mkdocs.utils.yaml import yaml_load

    with path.open("rb") as file:
        return yaml_load(file)


def _run_mkdocs(settings: dict[str, Any]) -> None:
    from mkdocs.commands.build import build
    from mkdocs.config import load_config
    from mkdocs.exceptions import MkDocsException

    base = _STATIC / "mkdocs.yml"
    with _warnings() as warnings, _without_date():
        try:
            config = load_config(str(base), strict=True, **_merged(read_settings(base), settings))
            config.plugins.on_startup(command="build", dirty=False)
            build(config)
        except MkDocsException as error:
            raise CannotDo(f"the site does not build: {'; '.join(warnings) or error}") from None


def _merged(base: Any, more: Any) -> Any:
    if isinstance(base, dict):
        return base | {key: _merged(base.get(key), value) for key, value in more.items()}
    return base + more if isinstance(base, list) else more


def _is_needed(name: str, has_address: bool) -> bool:
    """Without its address, a site's error page and map would point at the wrong place."""
    if name.startswith(("404.", "sitemap.")):
        return has_address
    return not re.search(r"/lunr/|/workers/.*\.map$", name)  # of the theme's own search


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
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
