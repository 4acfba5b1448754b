"""The old entry points, until their callers take a Protocol."""

from pathlib import Path

from tbus.spec.model import Model

from .compiler import module_source


def extended_wire_source(model: Model) -> str:
    return module_source(model.protocol)


def wire_source(model: Model) -> str:
    return module_source(model.protocol)


def wire_files(model: Model, package: str) -> dict[str, str]:
    runtime = Path(__file__).with_name("runtime.py").read_text("utf-8")
    return {f"{package}/wire.py": module_source(model.protocol), f"{package}/runtime.py": runtime}
