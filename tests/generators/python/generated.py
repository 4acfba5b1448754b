"""The generated client, written once a process and imported under a name for each dialect."""

import atexit
import importlib.util
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from tbus.generators import output
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import DIALECTS

PATIENCE = 20


@cache
def folder_for(dialect="default"):
    folder = Path(tempfile.mkdtemp(prefix="tbus-client-"))
    atexit.register(shutil.rmtree, folder)
    output.write(folder, "python", generate("python", tbus(DIALECTS[dialect])))
    return folder


def load(module="", dialect="default"):
    name = f"tbus_client_{dialect.replace('-', '_')}"
    if name not in sys.modules:
        path = folder_for(dialect) / "tbus_client" / "__init__.py"
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return importlib.import_module(f"{name}.{module}" if module else name)
