"""The cpp target: a header-only C++17 codec and client."""

import dataclasses
from pathlib import Path

from tbus.generators import extended, rendering
from tbus.spec.model import Model, PacketType
from tbus.spec.protocols.tbus.extensions.operators import syntax
from tbus.spec.walker import model_for

from . import spelling

_RENDERED = (
    "CMakeLists.txt",
    "include/tbus/codec.hpp",
    "include/tbus/packets.hpp",
    "include/tbus/detail/constants.hpp",
    "include/tbus/detail/hide_macros.hpp",
    "include/tbus/detail/restore_macros.hpp",
)
_PUBLIC_FOLDER = Path("include/tbus")
_GUARD = "#pragma once\n\n"


def render(model: Model) -> dict[str, str]:
    templates = rendering.templates(__file__, **spelling.filters(model))
    templates.globals["macro_names"] = spelling.macro_names(model, extended.with_overlays(model))
    rendered = {
        path: templates.get_template(f"{Path(path).name}.j2").render(model=model, layer="")
        for path in _RENDERED
    }
    files = rendering.sources(Path(__file__).with_name("runtime")) | rendered | _extensions(model)
    return {
        path: _without_macros(text) if Path(path).parent == _PUBLIC_FOLDER else text
        for path, text in files.items()
    }


def _without_macros(header: str) -> str:
    """The header, out of reach of macros such as X11's `Success`."""
    opened = header.replace(_GUARD, f'{_GUARD}#include "detail/hide_macros.hpp"\n\n', 1)
    return f'{opened}\n#include "detail/restore_macros.hpp"\n'


def _extensions(model: Model) -> dict[str, str]:
    """Only the packets that gain a field, since each costs every user time to compile."""
    plain = {packet.name: _field_names(packet) for packet in model_for(model.dialect).packets}
    whole = extended.with_overlays(model)
    changed = tuple(each for each in whole.packets if _field_names(each) != plain.get(each.name))
    templates = rendering.templates(__file__, **spelling.filters(whole))
    texts = {key: each for key, each in extended.constants(model).items() if isinstance(each, str)}
    templates.globals.update(
        model=dataclasses.replace(whole, packets=changed),
        layer="extended",
        texts=texts | {"ONE_LEVEL": syntax.ONE_LEVEL},
        operator_names=sorted(syntax.NAMES),
    )
    return {
        f"include/tbus/{path}": templates.get_template(name).render()
        for path, name in (
            ("extended_packets.hpp", "packets.hpp.j2"),
            ("extended_codec.hpp", "codec.hpp.j2"),
            ("extensions/constants.hpp", "extension_constants.hpp.j2"),
        )
    }


def _field_names(packet: PacketType) -> set[str]:
    return {flag.name for flag in packet.flags} | {value.name for value in packet.values}
