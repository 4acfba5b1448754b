"""The scapy target: one module, of the fixed code and a layer for each packet."""

import ast
from pathlib import Path

from tbus.spec.model import Model

from ..rendering import sources, templates
from .names import field_name


def render(model: Model) -> dict[str, str]:
    template = templates(__file__, field_name=field_name).get_template("tbus_scapy.py.j2")
    files = sources(Path(__file__).with_name("runtime"))
    runtime = {name: _below_imports(source) for name, source in files.items()}
    return {"tbus_scapy.py": template.render(model=model, runtime=runtime)}


def _below_imports(source: str) -> str:
    """The template imports for all the parts at once."""
    imports = (n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom))
    end = max((node.end_lineno or 0 for node in imports), default=0)
    return "".join(source.splitlines(keepends=True)[end:]).strip()
