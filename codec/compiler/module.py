"""A whole module, put together from its classes, functions and codec."""

import re
from collections.abc import Sequence

from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import Payload, Schema

from .classes import write_classes, write_codes_and_records
from .messages import write_functions, write_tables
from .methods import write_codec
from .payloads import write_payload
from .source import RUNTIME_NAMES, Source, docstring, literal, one_line

EXPORTED = ("Fault", "Framer", "InvalidPacket", "MalformedPacket", "PacketTooLarge")
_LIBRARY = {
    "collections.abc": ("Callable",),
    "dataclasses": ("dataclass",),
    "enum": ("IntEnum",),
    "struct": ("pack", "unpack_from"),
    "typing": ("Any", "ClassVar", "Final", "TypeAlias"),
}
_TRANSITION = '''

@dataclass(frozen=True, slots=True)
class Transition:
    """What an event does in a state. `next_state` is None where the state stays."""

    next_state: str | None
    action: str | None
    rule: str'''


def module_source(protocol: Protocol) -> str:
    """If the protocol has a `base`, its classes derive from those of a module `wire` beside it."""
    body = _declarations(protocol, stub=False)
    write_functions(body, protocol)
    write_codec(body, protocol, stub=False)
    title = docstring(f"{protocol.title}: packets, codes and their codec. Rendered: do not edit.")
    return f"{title}\n\n{_imports(body.text(), protocol)}\n{body.text()}"


def stub_source(protocol: Protocol) -> str:
    """The module's declarations, for type checkers."""
    body = _declarations(protocol, stub=True)
    write_codec(body, protocol, stub=True)
    title = "# Rendered from the schema by `make stubs`. Do not edit."
    return f"{title}\n\n{_imports(body.text(), protocol)}\n{body.text()}"


def codec_source(protocol: Protocol) -> str:
    """Only the functions and the codec, for a namespace that has the classes already."""
    body = Source()
    write_functions(body, protocol)
    write_codec(body, protocol, stub=False)
    return _imports(body.text(), protocol) + body.text()


def payloads_source(title: str, schema: Schema, payloads: Sequence[Payload]) -> str:
    """A module with the schema's classes, and `decode_NAME` and `encode_NAME` for each payload."""
    body = Source()
    write_codes_and_records(body, schema)
    write_tables(body, schema, (each.type for each in payloads))
    for each in payloads:
        write_payload(body, each)
    return f"{docstring(title)}\n\n{_imports(body.text())}{body.text()}"


def _declarations(protocol: Protocol, *, stub: bool) -> Source:
    source = Source()
    source(*(f"{name}: Final = {literal(value)}" for name, value in protocol.constants.items()))
    write_classes(source, protocol)
    if protocol.lifecycles:
        source(_TRANSITION)
    for lifecycle in protocol.lifecycles:
        table = f"{lifecycle.name.upper()}_LIFECYCLE: Final[dict[tuple[str, str], Transition]]"
        source("", "", table if stub else f"{table} = {{")
        if stub:
            continue
        for row in lifecycle.transitions:
            source(f"    # {one_line(row.doc)}")
            result = f"Transition{literal((row.next_state, row.action, row.rule))}"
            source(*(f"    {literal((state, row.event))}: {result}," for state in row.states))
        source("}")
    return source


def _imports(body: str, protocol: Protocol | None = None) -> str:
    words = set(re.findall(r"\w+", re.sub(r'"""(?s:.*?)"""|"(?:\\.|[^"\\\n])*"|#.*', "", body)))
    source = Source()
    source("from __future__ import annotations", "")
    for module, names in _LIBRARY.items():
        if used := [name for name in names if name in words]:
            source(f"from {module} import {', '.join(used)}")
    source("", *["from . import wire as plain"] * bool(protocol and protocol.base))
    if helpers := [name for name in RUNTIME_NAMES if name in words and name not in EXPORTED]:
        source("from .runtime import (", *(f"    {name}," for name in helpers), ")")
    source(*(f"from .runtime import {name} as {name}" for name in EXPORTED))
    return source.text()
