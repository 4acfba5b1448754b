"""A Python codec: the modules that the compiler renders, and the runtime beside them."""

from pathlib import Path

from tbus.codec import compiler, runtime
from tbus.codec.compiler.module import EXPORTED
from tbus.codec.compiler.source import docstring, literal
from tbus.spec.protocol import Protocol

# An extended packet may narrow a list of the plain one, which a type checker takes for a mistake.
_PRAGMA = '# mypy: disable-error-code="assignment, unused-ignore"\n'


def render(protocol: Protocol) -> dict[str, str]:
    """The package `NAME_codec`. With that ending, no name is a keyword or a standard module."""
    if protocol.other_variants:
        modules = {each.variant: compiler.module_source(each) for each in protocol.variants}
        modules["__init__"] = _exporting_modules(protocol, list(modules))
    elif protocol.base:
        modules = {
            "wire": compiler.module_source(protocol.base),
            "extended": _PRAGMA + compiler.module_source(protocol),
            "__init__": _exporting_all(protocol, "extended"),
        }
    else:
        modules = {
            "wire": compiler.module_source(protocol),
            "__init__": _exporting_all(protocol, "wire"),
        }
    modules["runtime"] = Path(runtime.__file__).read_text("utf-8")
    files = {f"{name}.py": source for name, source in modules.items()} | {"py.typed": ""}
    return {f"{protocol.name}_codec/{name}": text for name, text in files.items()}


def _exporting_all(protocol: Protocol, module: str) -> str:
    title = docstring(f"{protocol.title}: packet classes and their `CODEC`.")
    return f"{title}\n\nfrom .{module} import *  # noqa: F403\n"


def _exporting_modules(protocol: Protocol, modules: list[str]) -> str:
    title = docstring(f"{protocol.title}: each module has packet classes and their `CODEC`.")
    names = "".join(f"    {literal(name)},\n" for name in (*EXPORTED, *modules))
    return (
        f"{title}\n\nfrom . import {', '.join(modules)}\n"
        f"from .runtime import {', '.join(EXPORTED)}\n\n__all__ = [\n{names}]\n"
    )
