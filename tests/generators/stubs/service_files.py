"""Service files, and the packages that are generated from them."""

import importlib.util
import sys
from pathlib import Path

from tbus.generators import output
from tbus.generators.targets import generate, with_services
from tbus.spec.protocols.tbus.protocol import tbus
from tests.shared_files import CHECKOUT

HOUSE = CHECKOUT / "examples/house/house.py"
AWKWARD = Path(__file__).with_name("awkward.py")


def written(folder, text, name="app"):
    (path := folder / f"{name}.py").write_text(f"from construct import *\n{text}", "utf-8")
    return path


def generated(target, *paths, protocol=None):
    return generate(target, with_services(target, protocol or tbus(), paths))


def imported(folder, path):
    """The package of stubs, for the toolkit's client."""
    output.write(folder, "python-stubs", generated("python-stubs", path))
    name = f"{folder.name}_{path.stem}_stubs"
    spec = importlib.util.spec_from_file_location(name, folder / f"{path.stem}_stubs/__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
