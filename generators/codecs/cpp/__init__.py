"""A header-only C++17 codec for any protocol. A library's folder and namespace have one name.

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
from tbus.spec.schema.analysis import excluded_from, length_field, members, walk
from tbus.spec.schema.model import Message, Payload, Record, Schema, Tagged, Type
from tbus.spec.schema.names import pascal_case

from . import definitions, names, spelling
from .function import Header
from .source import reads

_RUNTIME_NAMESPACE = "protocol_name"
_GUARD = "#pragma once\n\n"


def render(protocol: Protocol) -> dict[str, str]:
    """The library `NAME_codec`. With that ending, no name is a keyword, a macro or a function."""
    library = f"{protocol.name}_codec"
    return as_library(library, headers(library, protocol), *(v.schema for v in protocol.variants))


def headers(library: str, protocol: Protocol) -> dict[str, str]:
    """The codec's files, by their paths in the library's folder of headers."""
    runtime = rendering.sources(Path(__file__).with_name("runtime"))
    files = {path: text.replace(_RUNTIME_NAMESPACE, library) for path, text in runtime.items()}
    for each in protocol.variants:
        header = Header(each.schema, variant=each.variant if protocol.other_variants else "")
        files |= _rendered(library, each.title, header, each.schema.messages, each.named_types)
    if protocol.other_variants:
        files["codec.hpp"] = _template("variants.hpp").render(protocol=protocol, namespace=library)
    return files


def layer_headers(
    library: str, protocol: Protocol, layer: str, messages: Collection[str]
) -> dict[str, str]:
    """Some messages of a protocol that extends the library's, in the namespace `wire::LAYER`."""
    chosen = [each for each in protocol.schema.messages if each.name in messages]
    return _rendered(library, protocol.title, Header(protocol.schema, layer), chosen, {})


def payloads_header(library: str, runtime: str, schema: Schema, payloads: Iterable[Payload]) -> str:
    """The structs of `schema`, and two functions for each payload. They use the readers, writers
    and errors of the library `runtime`, whose folder is beside that of `library`."""
    header = Header(schema, variant="payloads")
    functions = [
        (
            each,
            definitions.reading(header, each.type, "packet", "payload"),
            definitions.writing(header, each.type, "packet", "payload"),
        )
        for each in payloads
    ]
    return _template("payloads.hpp").render(
        namespace=library, runtime=runtime, schema=schema, header=header, functions=functions
    )


def companion_headers(library: str, protocol: Protocol, namespace: str) -> dict[str, str]:
    """Another protocol on the library's runtime, in a namespace of its own beside `wire`."""
    header = Header(protocol.schema, variant=namespace)
    return _rendered(library, protocol.title, header, protocol.schema.messages, {})


def as_library(library: str, files: Mapping[str, str], *schemas: Schema) -> dict[str, str]:
    """Puts headers in their folder, and keeps the program's macros, such as X11's `Success`, from
    rewriting them. The public ones are those that are in no folder below."""
    structs = [message.struct for schema in schemas for message in schema.messages]
    macros = names.macro_names(
        [*structs, *(record for schema in schemas for record in schema.records)],
        (table for schema in schemas for table in schema.code_tables),
    )
    guarded = {path: text if "/" in path else _without_macros(text) for path, text in files.items()}
    for name in "hide_macros.hpp", "restore_macros.hpp":
        guarded[f"detail/{name}"] = _template(name).render(macro_names=macros)
    return {f"include/{library}/{path}": text for path, text in guarded.items()}


def _without_macros(header: str) -> str:
    opened = header.replace(_GUARD, f'{_GUARD}#include "detail/hide_macros.hpp"\n\n', 1)
    return f'{opened}\n#include "detail/restore_macros.hpp"\n'


def _records(roots: Iterable[Type]) -> list[Record]:
    """Each comes before those that use it."""
    below = (each for root in roots for _, each in reversed([*walk(root)]))
    return list(
        {each.name: each for each in below if isinstance(each, Record) and each.name}.values()
    )


def _only_wraps(message: Message) -> bool:
    """Whether it can be put around packets, and taken off them, without a look at them."""
    return is_envelope(message) and not any(analysis.expressions(message.struct))


def _rendered(
    library: str, title: str, header: Header, messages: Sequence[Message], types: Mapping[str, Type]
) -> dict[str, str]:
    layer, structs = header.layer, [each.struct for each in messages]
    prefix = f"{name}_" if (name := layer or header.variant) else ""
    context = {
        "title": title,
        "namespace": library,
        "schema": header.schema,
        "header": header,
        "layer": layer,
        "prefix": prefix,
        "messages": messages,
        "is_only_kind": not header.schema.frame.tag and excluded_from(messages[0]) is None,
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
