"""A Wireshark dissector: one Lua file, with the schema as tables and the code that reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tbus.codec.compiler.source import one_line
from tbus.generators.rendering import sources, templates
from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import Type

from ..nested import lines
from .lua import literal, quoted
from .tables import Tables

_OWN_NAMES = ("continuation", "malformed", "incomplete", "unlisted", "bad_payload")


@dataclass(frozen=True)
class Additions:
    """What a dissector knows about its protocol beyond the schema."""

    description: str = ""  # the protocol's name in the packet details, if it is not the title
    lua: str = ""  # source that fills in the table `hooks`, which runtime/hooks.lua describes
    field_names: tuple[str, ...] = ()  # those that it registers, without the protocol's prefix
    # What it can read with `read_payload`, by filter name. They are in the table PAYLOADS.
    payloads: Mapping[str, Type] = field(default_factory=dict)


def render(protocol: Protocol, additions: Additions | None = None) -> dict[str, str]:
    additions = additions or Additions()
    environment = templates(
        __file__, literal=literal, quoted=quoted, one_line=one_line, lines=lines
    )
    text = environment.get_template("dissector.lua.j2").render(
        protocol=protocol,
        carried=list(dict.fromkeys(each.name for each in protocol.carries.values())),
        additions=additions,
        tables=Tables(protocol, (*_OWN_NAMES, *additions.field_names), additions.payloads),
        runtime=sources(Path(__file__).with_name("runtime")),
    )
    return {f"{protocol.name}.lua": text}
