"""Recognising what Construct's wrappers and macros stand for."""

import inspect
from typing import Any

import construct

_TRANSPARENT = (
    construct.Renamed,
    construct.Hex,
    construct.HexDump,
    construct.NamedTuple,
    construct.Debugger,
)


def bare(node: Any) -> Any:
    """The construct in `"name" / construct * "doc"`, and in what only changes how it prints."""
    while type(node) in _TRANSPARENT:
        node = node.subcon
    return node


def is_stock(node: Any) -> bool:
    """Whether it reads as Construct's own class does. A subclass may read anything."""
    methods = (getattr(type(node), name, bare) for name in ("_parse", "_decode"))
    return all(each.__module__ in (construct.core.__name__, __name__) for each in methods)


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


def validator(node: Any) -> tuple[str, Any] | None:
    """("in", values) for OneOf and Mapping, ("not in", values) for NoneOf, or ("is", condition)."""
    if type(node) is construct.Mapping:
        return "in", tuple(node.decmapping)
    if type(node) is not construct.ExprValidator:
        return None
    test = inspect.getclosurevars(node._validate).nonlocals["validator"]
    if inspect.isfunction(test) and test.__module__ == construct.core.__name__:
        [(name, values)] = inspect.getclosurevars(test).nonlocals.items()
        return "in" if name == "valids" else "not in", values
    return "is", test
