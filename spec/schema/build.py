"""The whole way from the Construct structs of a protocol's messages to its `Schema`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import construct

from . import SchemaError
from .analysis import members, walk
from .checks import check, check_payload
from .expressions import FALSE
from .framing import infer
from .lowering import lower_fields, lower_type
from .model import Entry, Frame, Int, Message, Payload, Record, Schema, Struct, Tagged, Type, VarInt
from .names import identifier, pascal_case, unused
from .site import Shared, Site
from .unwrapping import bare


def build_schema(
    packets: Iterable[Any], params: Mapping[str, Any] | None = None, inline: tuple[str, ...] = ()
) -> Schema:
    """`packets` are named structs. `params` are what `parse` would be given as keywords, and the
    records that `inline` names give their fields to the class around them."""
    shared = Shared(params or {}, inline)
    names: set[str] = set()
    nodes = {unused(identifier(node.name or "", "message"), names): node for node in packets}
    structs = {name: _message(name, node, shared) for name, node in nodes.items()}
    frame, tags = infer(structs)
    messages = tuple(Message(name, nodes[name].docs, tags[name], structs[name]) for name in nodes)
    check(messages)
    below = [type_ for each in messages for path, type_ in walk(each.struct) if path]
    return _with_classes(frame, messages, below)


def build_payloads(
    nodes: Mapping[str, Any], class_names: Mapping[Any, str]
) -> tuple[Schema, dict[str, Payload]]:
    """A schema without messages, and a payload for each of `nodes`, whose keys are for errors.
    One construct makes one payload. `class_names` are by bare construct."""
    shared = Shared({}, (), given_names=class_names)
    names: set[str] = set()
    found: dict[Any, Payload] = {}
    for where, node in nodes.items():
        if bare(node) not in found:
            name = shared.given_names.get(bare(node), where)
            name = unused(pascal_case(identifier(name)), names, "")
            first = Site(shared.copy(), where, name)  # as for a message
            _payload(node, first)
            type_ = _payload(node, Site(shared, where, name, all_scopes=first.scopes))
            check_payload(where, type_)
            found[bare(node)] = Payload(name, type_)
    below = [type_ for each in found.values() for _, type_ in walk(each.type)]
    schema = _with_classes(Frame(Struct("", ()), None, None), (), below)
    return schema, {where: found[bare(node)] for where, node in nodes.items()}


def _payload(node: Any, site: Site) -> Type:
    inside = site.in_scope()
    inside.this.scope.is_context = False
    return lower_type(node, inside)


def _with_classes(frame: Frame, messages: tuple[Message, ...], below: Sequence[Type]) -> Schema:
    tables = (each.codes for each in below if isinstance(each, Int | VarInt) and each.codes)
    records = {each.name: each for each in below[::-1] if isinstance(each, Record) and each.name}
    for each in below:
        if isinstance(each, Record) and each.name and _names(each) != _names(records[each.name]):
            why = "its Rebuild can be computed in only some of the places where it stands"
            raise SchemaError(f"{each.name}: {why}; give each place a Struct of its own")
    return Schema(
        frame,
        messages,
        records=tuple(records.values()),
        code_tables=tuple(dict.fromkeys(tables)),
        entries=_distinct([each for each in below if isinstance(each, Tagged)]),
    )


def _names(record: Record) -> list[str]:
    return [each.name for each in members(record)]


def _message(name: str, node: Any, shared: Shared) -> Struct:
    # A Rebuild measures later fields, so a first pass finds out what they are.
    first = Site(shared.copy(), name, pascal_case(name))
    _struct(node, first)
    return _struct(node, Site(shared, name, pascal_case(name), all_scopes=first.scopes))


def _struct(node: Any, site: Site) -> Struct:
    if type(bare(node)) is construct.Struct:
        struct = lower_type(node, site)
        assert isinstance(struct, Struct)
        return struct
    # Such as a Prefixed around a Struct, whose fields then become those of the message.
    name, inside = site.in_record()
    inside.this.scope.is_context = False
    fields = lower_fields([construct.Renamed(bare(node), "value")], inside)
    return Struct(name, fields, value_of="value")


def _distinct(blocks: Sequence[Tagged]) -> tuple[Entry, ...]:
    entries = (replace(entry, required=FALSE) for block in blocks for entry in block.entries)
    return tuple(sorted(dict.fromkeys(entries), key=lambda entry: entry.id))


def build_type(name: str, node: Any, params: Mapping[str, Any]) -> Type:
    """A construct that stands by itself, such as a protocol's kind of string."""
    return lower_type(node, Site(Shared(params, ()), name, pascal_case(name)).in_scope())
