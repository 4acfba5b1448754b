"""The scapy target: one module, of the fixed code and a layer for each packet."""

import ast
from functools import partial
from pathlib import Path

from tbus.generators.framing import Framing
from tbus.generators.rendering import sources, templates
from tbus.spec.model import Model

from .names import field_name


def render(model: Model) -> dict[str, str]:
    template = templates(__file__, field_name=field_name).get_template("tbus_scapy.py.j2")
    return {"tbus_scapy.py": template.render(model=model, runtime=_runtime())}


def render_framing(framing: Framing) -> dict[str, str]:
    environment = templates(__file__, field_name=field_name)
    text = environment.get_template("framing.py.j2").render(
        framing=framing, shared=partial(framing.render_shared, environment), runtime=_runtime()
    )
    return {f"{framing.name}_scapy.py": text}


def _runtime() -> dict[str, str]:
    files = sources(Path(__file__).with_name("runtime"))
    return {name: _below_imports(source) for name, source in files.items()}


def _below_imports(source: str) -> str:
    """The template imports for all the parts at once."""
    imports = (n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom))
    end = max((node.end_lineno or 0 for node in imports), default=0)
    return "".join(source.splitlines(keepends=True)[end:]).strip()
