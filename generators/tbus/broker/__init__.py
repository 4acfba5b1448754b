"""A standalone broker: the reference broker's own source, on a wire module for one dialect."""

from pathlib import Path

from tbus.codec.render import wire_files
from tbus.generators.rendering import sources, templates
from tbus.spec.model import Model

_PACKAGE = "tbus_broker"
# Copied as text: generators do not import the broker.
_REFERENCE = Path(__file__).parents[3] / "reference_broker"
_NEEDS_THE_TOOLKIT = tuple(f"{_PACKAGE}/{each}" for each in ("cli.py", "command.py", "extensions/"))


def render(model: Model) -> dict[str, str]:
    files = (
        sources(_REFERENCE, f"{_PACKAGE}/")
        | sources(Path(__file__).with_name("runtime"), f"{_PACKAGE}/")
        | wire_files(model, _PACKAGE)
    )
    files[f"{_PACKAGE}/text.py"] = (_REFERENCE.parent / "common" / "text.py").read_text("utf-8")
    files[f"{_PACKAGE}/__init__.py"] = templates(__file__).get_template("init.py.j2").render()
    return {name: text for name, text in files.items() if not name.startswith(_NEEDS_THE_TOOLKIT)}
