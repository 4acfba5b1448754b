"""The example packets of a message: those in `examples.toml`, or else made-up ones."""

from functools import cache
from typing import Any, NamedTuple

from tbus.common.errors import CannotDo
from tbus.spec.protocol import Protocol
from tbus.spec.schema.expressions import ITEM
from tbus.spec.schema.model import Message

from .made_up import Wish, made_up
from .spots import Place, is_below, is_case, spots
from .written import encode_plain


class Example(NamedTuple):
    name: str
    about: str
    content: bytes
    # Of one that is made up: the place that it was made to show, and all that it has.
    shows: Place = ()
    places: frozenset[Place] = frozenset()


def examples(protocol: Protocol, message: Message) -> list[Example]:
    if written := protocol.examples.get(message.name, {}).get("examples"):
        return [_written(protocol, message, entry) for entry in written]
    if not (found := made_up_examples(protocol, message)):
        remedy = "see that its checks and lengths can all hold"
        remedy += ", or write one in examples.toml" * (protocol.source is None)
        raise CannotDo(f"cannot make up a valid {message.name}: {remedy}")
    return found


@cache
def made_up_examples(protocol: Protocol, message: Message) -> list[Example]:
    """One for each case outside a list, and more until every field and case is in one."""
    found: dict[bytes, Example] = {}
    shown: set[Place] = set()
    impossible: list[Place] = []
    whole, *parts = spots(message)
    cases = [spot for spot in parts if is_case(spot.place) and ITEM not in spot.place]
    for at, spot in enumerate((*cases, whole, *parts)):
        is_wanted = at < len(cases) or spot.place not in shown
        if not is_wanted or any(is_below(spot.place, each) for each in impossible):
            continue
        if not (packet := made_up(protocol, message, Wish(spot))):
            impossible.append(spot.place)
        else:
            name = "-".join(filter(None, (message.name.lower(), spot.name)))
            about = "A packet with made-up values."
            example = Example(name, about, packet.content, spot.place, packet.places)
            found.setdefault(packet.content, example)
            shown |= packet.places
    return list(found.values())


def _written(protocol: Protocol, message: Message, entry: dict[str, Any]) -> Example:
    """Fields that are called `name` or `about` are written as `name_` and `about_`."""
    values = {
        key.removesuffix("_"): value for key, value in entry.items() if key not in ("name", "about")
    }
    name = entry.get("name", message.name.lower())
    try:
        return Example(name, entry.get("about", ""), encode_plain(protocol, message, values))
    except (TypeError, ValueError) as error:
        raise CannotDo(f"the example {name!r} is no valid {message.name}: {error}") from None
