"""A Python codec: the module that the compiler renders, and the runtime beside it."""

from pathlib import Path

from tbus.codec import compiler, runtime
from tbus.spec.protocol import Protocol


def render(protocol: Protocol) -> dict[str, str]:
    """A package of its own, named after the protocol."""
    package = f"{protocol.name}_codec"
    exports = '"""Packet classes and their `CODEC`."""\n\nfrom .wire import *  # noqa: F403\n'
    return {f"{package}/__init__.py": exports, **wire_files(protocol, package)}


def wire_files(protocol: Protocol, package: str) -> dict[str, str]:
    """`wire.py` and `runtime.py`, for a package that has more."""
    return {
        f"{package}/wire.py": compiler.module_source(protocol),
        f"{package}/runtime.py": Path(runtime.__file__).read_text("utf-8"),
    }
