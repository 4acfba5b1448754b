"""The sources from which mkdocstrings makes the API reference."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGES = ("client", "codec", "fuzz", "spark", "spec")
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
    """The plugin's settings, after copying the packages with public names into `folder`.

    mkdocstrings parses every file below `tbus`, and cannot follow an editable install.
    """
    for name in _PACKAGES:
        found = find_spec(f"tbus.{name}")
        assert found and found.origin
        source, ignored = Path(found.origin).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(
            source, folder / "tbus" / name, ignore=ignored, copy_function=shutil.copyfile
        )
    (folder / "tbus/__init__.py").touch()
    return {"mkdocstrings": {"handlers": {"python": {"paths": [str(folder)], "options": _OPTIONS}}}}
