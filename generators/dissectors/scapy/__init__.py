"""Scapy layers: one module, with the fixed code and a class for each message and record."""

import ast
from dataclasses import dataclass
from pathlib import Path

from tbus.codec.compiler.source import docstring, literal, one_line
from tbus.generators.rendering import sources, templates
from tbus.spec.protocol import Protocol

from ..nested import lines
from .layouts import Layouts
from .names import ModuleNames

# fmt: off
_PARTS = (
    "reader", "values", "containers", "fields", "packets", "variants", "replies", "stream", "layer",
)
# fmt: on


@dataclass(frozen=True)
class Additions:
    """What a module knows about its protocol beyond the schema."""

    example: str = ""  # an expression that makes a packet, for the module's docstring
    replies: str = ""  # source that takes the place of runtime/replies.py


def render(protocol: Protocol, additions: Additions | None = None) -> dict[str, str]:
    additions = additions or Additions()
    files = sources(Path(__file__).with_name("runtime"))
    files["replies.py"] = additions.replies or files["replies.py"]
    runtime = [files[f"{part}.py"] for part in _PARTS]
    names = ModuleNames(protocol, runtime)
    environment = templates(
        __file__, docstring=docstring, literal=literal, one_line=one_line, lines=lines
    )
    first = protocol.schema.messages[0]
    text = environment.get_template("module.py.j2").render(
        protocol=protocol,
        names=names,
        layouts=Layouts(protocol, names),
        example=additions.example or f"{names.of_record(protocol, first.struct)}()",
        runtime=map(_below_imports, runtime),
    )
    return {f"{protocol.name}_scapy.py": text}


def _below_imports(source: str) -> str:
    """The template imports for all the parts at once."""
    imports = (n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom))
    end = max((node.end_lineno or 0 for node in imports), default=0)
    return "".join(source.splitlines(keepends=True)[end:]).strip()
