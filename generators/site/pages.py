"""The Markdown pages of a protocol's site."""

import re
from functools import cache
from pathlib import Path

import jinja2

from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import Message
from tbus.spec.schema.names import escaped

from ..rendering import environment_for
from ..vectors import FILE_NAME, json_lines, vectors
from ..vectors.examples import examples
from .annotation import annotated
from .layout import layout_diagram
from .markup import prose, text
from .tables import Tables
from .wording import type_name


def protocol_pages(protocol: Protocol) -> dict[str, str]:
    found = vectors(protocol)
    values = {"protocol": protocol, "vectors": found, "packet_path": packet_path}
    return {
        "index.md": _templates().get_template("index.md.j2").render(values),
        "vectors.md": _templates().get_template("vectors.md.j2").render(values),
        f"downloads/{FILE_NAME}": json_lines(found),  # the target `vectors` has the top folder
        **{packet_path(each): packet_page(protocol, each) for each in protocol.schema.messages},
    }


def packet_path(message: Message, folder: str = "packets") -> str:
    return f"{folder}/{escaped(message.name.lower(), ('index', 'readme'))}.md"


def packet_page(protocol: Protocol, message: Message, lead: str = "", noun: str = "packet") -> str:
    """`lead` is Markdown that opens the page, and `noun` is the protocol's word for a packet."""
    return (
        _templates()
        .get_template("packet.md.j2")
        .render(
            protocol=protocol,
            message=message,
            lead=lead,
            noun=noun,
            notes=protocol.examples.get(message.name, {}),
            diagram=layout_diagram(protocol, message),
            tables=Tables(protocol, message),
            examples=[
                (each, annotated(protocol, each.content)) for each in examples(protocol, message)
            ],
        )
    )


def page_templates(folder: Path) -> jinja2.Environment:
    return environment_for(
        folder,
        text=text,
        prose=prose,
        spaced=lambda content: content.hex(" "),
        type_name=type_name,
        code=lambda name: f"`{name}`" if re.fullmatch(r"[\w-]+", name) else text(name),
    )


@cache
def _templates() -> jinja2.Environment:
    return page_templates(Path(__file__).with_name("templates"))
