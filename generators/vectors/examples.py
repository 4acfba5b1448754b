"""The example packets of a message: those in `examples.toml`, or else made-up ones."""

from typing import Any, NamedTuple

from tbus.common.errors import CannotDo
from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import Message

from .made_up import made_up
from .written import encode_plain


class Example(NamedTuple):
    name: str
    about: str
    content: bytes


def examples(protocol: Protocol, message: Message) -> list[Example]:
    if written := protocol.examples.get(message.name, {}).get("examples"):
        return [_written(protocol, message, entry) for entry in written]
    name = message.name.lower()
    found = [
        Example(f"{name}-{number}" if number > 1 else name, "A packet with made-up values.", each)
        for number, each in enumerate(made_up(protocol, message), 1)
    ]
    if not found:
        raise CannotDo(f"cannot make up a valid {message.name}: write one in examples.toml")
    return found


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
