"""Recognising what Construct's wrappers and macros stand for."""

import inspect
from typing import Any

import construct

_TRANSPARENT = (
    construct.Renamed,
    construct.Hex,
    construct.HexDump,
    construct.NamedTuple,
)


def bare(node: Any) -> Any:
    """The construct in `"name" / construct * "doc"`, and in what only changes how it prints."""
    while type(node) in _TRANSPARENT or isinstance(node, construct.Compiled):
        node = node.defersubcon if isinstance(node, construct.Compiled) else node.subcon
    return node


def is_stock(node: Any) -> bool:
    """Whether it reads as Construct's own class does. A subclass may read anything."""
    methods = (getattr(type(node), name, bare) for name in ("_parse", "_decode"))
    return all(each is bare or each.__module__.startswith("construct.") for each in methods)


def transformed(node: Any, decode: Any) -> Any:
    """What `node` holds, if it passes its bytes through `decode`, as Bitwise and Bytewise do."""
    if isinstance(node, construct.Transformed | construct.Restreamed):
        uses = node.decodefunc if isinstance(node, construct.Transformed) else node.decoder
        return node.subcon if uses is decode else None
    return None


def optional(node: Any) -> Any:
    """What an Optional holds."""
    is_optional = isinstance(node, construct.Select) and node.subcons[1:] == [construct.Pass]
    return node.subcons[0] if is_optional else None


def prefixed_array(node: Any) -> tuple[Any, Any] | None:
    """The count and the item of a PrefixedArray."""
    if type(node) is not construct.FocusedSeq or "_actualsize" not in vars(node):
        return None
    count, items = map(bare, node.subcons)
    return count.subcon, items.subcon


def is_mapping(node: Any) -> bool:
    """Whether it turns each legal value into another. An Enum of strings takes no others."""
    if type(node) is construct.Enum:
        return any(isinstance(each, bytes | str) for each in node.decmapping)
    return type(node) is construct.Mapping


def mapped_values(node: Any) -> dict[Any, Any] | None:
    """What Construct makes of each value on the wire, if the field is such a mapping."""
    node = bare(node)
    while isinstance(node, construct.Default | construct.Rebuild | construct.Validator):
        node = bare(node.subcon)
    return dict(node.decmapping) if is_mapping(node) else None


def validator(node: Any) -> tuple[str, Any] | None:
    """("in", values) for OneOf and Mapping, ("not in", values) for NoneOf, or ("is", condition)."""
    if is_mapping(node):
        return "in", tuple(node.decmapping)
    if type(node) is not construct.ExprValidator:
        return None
    test = inspect.getclosurevars(node._validate).nonlocals["validator"]
    if inspect.isfunction(test) and test.__module__ == construct.core.__name__:
        [(name, values)] = inspect.getclosurevars(test).nonlocals.items()
        return "in" if name == "valids" else "not in", values
    return "is", test
