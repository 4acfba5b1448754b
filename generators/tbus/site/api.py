"""The sources from which mkdocstrings makes the API reference."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

_MODULES = ("client", "client.direct", "codec", "fuzz.strategies", "spark", "spec")
_OPTIONS = {
    "docstring_style": None,
    "filters": ["!^_"],
    "line_length": 10_000,  # else the result would depend on whether a formatter is installed
    "members_order": "source",
    "merge_init_into_class": True,
    "separate_signature": True,
    "show_labels": False,
    "show_if_no_docstring": True,
    "show_root_heading": True,
    "show_signature_annotations": True,
    "show_source": False,
}


def mkdocstrings_plugin(folder: Path) -> dict[str, Any]:
    """The plugin's settings, after copying the sources that it needs into `folder`.

    Given the installed package, it would parse every file of it, which takes seconds.
    """
    for module in _MODULES:
        for name, source in _sources(module):
            (folder / "tbus" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "tbus" / name).write_text(source, "utf-8")
    (folder / "tbus/__init__.py").touch()
    return {"mkdocstrings": {"handlers": {"python": {"paths": [str(folder)], "options": _OPTIONS}}}}


def _sources(module: str) -> Iterator[tuple[Path, str]]:
    """The files at the top of its package, and those that define a public name or a base class."""
    package = module.partition(".")[0]
    root = Path(import_module(f"tbus.{package}").__path__[0])
    public = import_module(f"tbus.{module}")
    classes = [each for each in vars(public).values() if isinstance(each, type)]
    bases = (base.__name__ for each in classes for base in each.__mro__)
    names = "|".join([*public.__all__, *bases])
    definition = re.compile(rf"^(class |def )?({names})\b", re.MULTILINE)
    for path in (*root.rglob("*.py"), *root.glob("*.pyi")):
        source = path.read_text("utf-8")
        if path.parent == root or path.name == "__init__.py" or definition.search(source):
            yield package / path.relative_to(root), source
