"""Renders the Python `wire` module from the model."""

import linecache
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from tbus.spec import Dialect
from tbus.spec.model import VARINT_BYTES, VARINT_MAX, Field, Kind, Model, snake_case
from tbus.spec.protocols.tbus import constants
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES
from tbus.spec.walker import model_for

_PYTHON_TYPES = {
    Kind.UINT: "int",
    Kind.STRING: "str",
    Kind.BYTES: "bytes",
    Kind.PACKETS: "list[Packet]",
}


def wire_source(model: Model, *, stub: bool = False) -> str:
    """A module that needs only the standard library and `runtime.py` beside it."""
    return _render("wire.py.j2", model, stub=stub)


def extended_wire_source(model: Model) -> str:
    """For a model with extensions. Its classes derive from those of the `wire` module beside it."""
    plain = [packet.name for packet in model_for(model.dialect).packets]
    template = _environment().get_template("wire.py.j2")
    return template.render(model=model, stub=False, plain_packets=plain)


def frames_source(model: Model, constants: Mapping[str, object]) -> str:
    """For a schema that is not TBus's: it has constants of its own, and no life cycles."""
    template = _environment().get_template("wire.py.j2")
    return template.render(model=model, stub=False, constants=constants, is_tbus=False)


def wire_files(model: Model, package: str) -> dict[str, str]:
    """The wire module as a generated package ships it, by path."""
    runtime = Path(__file__).with_name("runtime.py").read_text("utf-8")
    return {f"{package}/wire.py": wire_source(model), f"{package}/runtime.py": runtime}


def wire_stub() -> str:
    return wire_source(model_for(Dialect()), stub=True)


def run_wire(namespace: dict[str, Any]) -> None:
    run_source(wire_source(model_for(Dialect())), namespace)


def run_extended_wire(model: Model, namespace: dict[str, Any]) -> None:
    run_source(extended_wire_source(model), namespace)


def run_codec(dialect: Dialect, namespace: dict[str, Any]) -> None:
    """Define a dialect's functions, and its `CODEC`, over a copy of the wire module's names."""
    run_source(_render("codec.py.j2", model_for(dialect), stub=False), namespace)


def run_source(source: str, namespace: dict[str, Any]) -> None:
    name = f"tbus-wire-{id(namespace):x}"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # for tracebacks
    exec(compile(source, name, "exec"), namespace)


def _render(template: str, model: Model, *, stub: bool) -> str:
    return _environment().get_template(template).render(model=model, stub=stub)


def _annotation(field: Field) -> str:
    return _PYTHON_TYPES[field.kind] + (" | None" if field.optional else "")


def _literal(value: object) -> str:
    text = ascii(value)
    is_plain_text = isinstance(value, str) and not {"'", '"'} & set(value)
    return f'"{text[1:-1]}"' if is_plain_text else text


def _docstring(text: str) -> str:
    return '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


@cache
def _environment() -> jinja2.Environment:
    return jinja_environment(Path(__file__).with_name("templates"))


def jinja_environment(templates: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        annotation=_annotation,
        literal=_literal,
        docstring=_docstring,
        snake=snake_case,
        hex=lambda value: f"0x{value:02X}",
    )
    environment.globals.update(
        constants={name: value for name, value in vars(constants).items() if name.isupper()},
        lifecycles=LIFECYCLES,
        is_tbus=True,
        plain_packets=(),
        varint_bytes=VARINT_BYTES,
        varint_max=VARINT_MAX,
    )
    return environment
