"""A header-only C++17 codec for any protocol, in a namespace that is named after it.

The files in `runtime/` are the same for every protocol, but for their namespace. The templates
declare what varies, and `decoder` and `encoder` write the statements of their functions.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import jinja2

from tbus.codec.compiler.messages import is_envelope
from tbus.generators import rendering
from tbus.spec.protocol import Protocol
from tbus.spec.schema import analysis
from tbus.spec.schema.analysis import length_field, members, walk
from tbus.spec.schema.model import Message, Record, Tagged, Type
from tbus.spec.schema.names import pascal_case

from . import definitions, names, spelling
from .function import Header
from .source import reads

_RUNTIME_NAMESPACE = "protocol_name"
_GUARD = "#pragma once\n\n"


def render(protocol: Protocol) -> dict[str, str]:
    """Programs include `<NAME/codec.hpp>`, with the folder `include` on their path."""
    return as_library(protocol, headers(protocol))


def headers(protocol: Protocol) -> dict[str, str]:
    """The codec's files, by their paths in the library's folder of headers."""
    runtime = rendering.sources(Path(__file__).with_name("runtime"))
    files = {
        path: text.replace(_RUNTIME_NAMESPACE, names.namespace(protocol))
        for path, text in runtime.items()
    }
    return files | _rendered(protocol, protocol.schema.messages, protocol.named_types, "")


def layer_headers(protocol: Protocol, layer: str, messages: Collection[str]) -> dict[str, str]:
    """Some messages of a protocol that extends the library's, in the namespace `wire::LAYER`."""
    chosen = [each for each in protocol.schema.messages if each.name in messages]
    return _rendered(protocol, chosen, {}, layer)


def as_library(protocol: Protocol, files: Mapping[str, str], *layers: Protocol) -> dict[str, str]:
    """Puts headers in their folder, and keeps the program's macros, such as X11's `Success`, from
    rewriting them. The public ones are those that are in no folder below."""
    schemas = [each.schema for each in (protocol, *layers)]
    macros = names.macro_names(
        _records(message.struct for schema in schemas for message in schema.messages),
        (table for schema in schemas for table in schema.code_tables),
    )
    library = {path: text if "/" in path else _without_macros(text) for path, text in files.items()}
    for name in "hide_macros.hpp", "restore_macros.hpp":
        library[f"detail/{name}"] = _template(name).render(macro_names=macros)
    return {f"include/{protocol.name}/{path}": text for path, text in library.items()}


def _without_macros(header: str) -> str:
    opened = header.replace(_GUARD, f'{_GUARD}#include "detail/hide_macros.hpp"\n\n', 1)
    return f'{opened}\n#include "detail/restore_macros.hpp"\n'


def _records(roots: Iterable[Type]) -> list[Record]:
    """Each comes before those that use it."""
    below = (each for root in roots for _, each in reversed([*walk(root)]))
    return list(dict.fromkeys(each for each in below if isinstance(each, Record) and each.name))


def _only_wraps(message: Message) -> bool:
    """Whether it can be put around packets, and taken off them, without a look at them."""
    return is_envelope(message) and not any(analysis.expressions(message.struct))


def _rendered(
    protocol: Protocol, messages: Sequence[Message], types: Mapping[str, Type], layer: str
) -> dict[str, str]:
    header, structs = Header(protocol.schema, layer), [each.struct for each in messages]
    prefix = f"{layer}_" if layer else ""
    context = {
        "title": protocol.title,
        "namespace": names.namespace(protocol),
        "schema": protocol.schema,
        "header": header,
        "layer": layer,
        "prefix": prefix,
        "messages": messages,
        "records": [each for each in _records([*structs, *types.values()]) if each not in structs],
        "named_types": types,
        "envelopes": [] if layer else list(filter(_only_wraps, messages)),
        "has_properties": any(isinstance(t, Tagged) for each in structs for _, t in walk(each)),
    }
    # The functions come first, because they find out what the top of their file must declare.
    functions = _template("functions.hpp").render(context)
    needs_wide = bool(re.search(r"\bWide\b", functions))
    return {
        f"{prefix}packets.hpp": _template("packets.hpp").render(context),
        f"{prefix}codec.hpp": _template("codec.hpp").render(
            context, functions=functions.strip("\n"), needs_wide=needs_wide
        ),
    }


def _template(name: str) -> jinja2.Template:
    templates = rendering.templates(
        __file__,
        comment=spelling.comment,
        literal=spelling.literal,
        pascal=pascal_case,
        type_name=names.type_name,
    )
    templates.globals.update(
        definitions=definitions,
        names=names,
        spelling=spelling,
        members=members,
        reads=reads,
        length_field=length_field,
    )
    return templates.get_template(f"{name}.j2")
