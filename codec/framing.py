"""The codec of the frames in which an extension carries TBus, rendered like TBus's own."""

import sys
import types
from functools import cache
from typing import Any

from tbus.spec import Dialect
from tbus.spec.protocols.tbus.extensions import load

from . import render


def framing_source(name: str, dialect: Dialect | None = None) -> str:
    """A module like `wire`, with the extension's constants. It needs `runtime.py` beside it."""
    extension = load(name)
    model = extension.framing_model(dialect or Dialect())
    if model is None:
        raise ValueError(f"the extension {name} has no frames of its own")
    return render.frames_source(model, extension.constants)


def framing_wire(name: str, dialect: Dialect | None = None) -> Any:
    """That module, run: a class a frame, the codes, the constants and `CODEC`.

    Each dialect has classes of its own.
    """
    return _module(name, dialect or Dialect())


@cache
def _module(name: str, dialect: Dialect) -> types.ModuleType:
    source = framing_source(name, dialect)
    module = types.ModuleType(f"{__package__}.frames_{len(sys.modules)}")
    module.__package__ = __package__
    sys.modules[module.__name__] = module  # dataclasses look their module up
    render.run_source(source, vars(module))
    return module
