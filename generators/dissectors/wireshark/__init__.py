"""A Wireshark dissector: one Lua file, with the schema as tables and the code that reads them."""

from dataclasses import dataclass
from pathlib import Path

from tbus.codec.compiler.source import one_line
from tbus.generators.rendering import sources, templates
from tbus.spec.protocol import Protocol

from ..nested import lines
from .lua import literal, quoted
from .tables import Tables

_OWN_NAMES = ("continuation", "malformed", "incomplete", "unlisted")


@dataclass(frozen=True)
class Additions:
    """What a dissector knows about its protocol beyond the schema."""

    description: str = ""  # the protocol's name in the packet details, if it is not the title
    lua: str = ""  # source that fills in the table `hooks`, which runtime/hooks.lua describes
    field_names: tuple[str, ...] = ()  # those that it registers, without the protocol's prefix


def render(protocol: Protocol, additions: Additions | None = None) -> dict[str, str]:
    additions = additions or Additions()
    environment = templates(
        __file__, literal=literal, quoted=quoted, one_line=one_line, lines=lines
    )
    text = environment.get_template("dissector.lua.j2").render(
        protocol=protocol,
        carried=list(dict.fromkeys(each.name for each in protocol.carries.values())),
        additions=additions,
        tables=Tables(protocol, (*_OWN_NAMES, *additions.field_names)),
        runtime=sources(Path(__file__).with_name("runtime")),
    )
    return {f"{protocol.name}.lua": text}
