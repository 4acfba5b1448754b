"""The wireshark target: one Lua file, with the schema as tables and the code that reads them."""

from pathlib import Path

from tbus.generators.framing import Framing
from tbus.generators.rendering import sources, templates
from tbus.spec.model import Model

from .filter_fields import filter_fields


def render(model: Model) -> dict[str, str]:
    template = templates(__file__, quoted=_quoted).get_template("tbus.lua.j2")
    runtime = sources(Path(__file__).with_name("runtime"))
    return {"tbus.lua": template.render(model=model, fields=filter_fields(model), runtime=runtime)}


def render_framing(framing: Framing) -> dict[str, str]:
    environment = templates(__file__, quoted=_quoted)
    text = environment.get_template("framing.lua.j2").render(
        framing=framing,
        schema=framing.render_shared(
            environment, "schema.lua.j2", fields=filter_fields(framing.model)
        ),
        runtime=sources(Path(__file__).with_name("runtime")),
    )
    return {f"{framing.name}.lua": text}


def _quoted(text: str) -> str:
    """A Lua string literal. Decimal escapes are the ones that every version of Lua reads."""
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(c) if c in plain else f"\\{c:03}" for c in text.encode()) + '"'
