"""The Markdown pages of a protocol's site."""

import posixpath
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from tbus.spec.protocol import Protocol
from tbus.spec.schema.model import Message, Switch
from tbus.spec.schema.names import escaped, unused

from ..rendering import environment_for
from ..vectors import FILE_NAME, json_lines, vectors
from ..vectors.examples import Example, examples, made_up_examples
from .annotation import annotated
from .forms import Form, form_of
from .layout import layout_diagram
from .markup import prose, text
from .tables import Tables
from .wording import case_title, case_words, expression_words, type_name

_LONGEST_NAME = 100  # of a case's file


class Page(NamedTuple):
    title: str
    path: str
    form: Form


def protocol_pages(protocol: Protocol) -> dict[str, str]:
    found = vectors(protocol)
    listed = [
        (variant, [message_pages(variant, message) for message in variant.schema.messages])
        for variant in protocol.variants
    ]
    values = {"protocol": protocol, "vectors": found, "listed": listed}
    return {
        "index.md": _templates().get_template("index.md.j2").render(values),
        "vectors.md": _templates().get_template("vectors.md.j2").render(values),
        f"downloads/{FILE_NAME}": json_lines(found),  # the target `vectors` has the top folder
        **{
            page.path: _page(variant, page, pages)
            for variant, messages in listed
            for pages in messages
            for page in pages
        },
    }


def variant_title(protocol: Protocol) -> str:
    if protocol.sender:
        return f"Packets from the {protocol.sender}"
    return f"Packets of {protocol.variant}" if protocol.variant else "Packets"


def packet_path(message: Message, folder: str = "packets") -> str:
    return f"{folder}/{_file_name(message.name)}.md"


def message_pages(protocol: Protocol, message: Message) -> list[Page]:
    """That of the whole message, then one for each of its cases."""
    whole, *cases = form_of(message).walk()
    is_shared = protocol.variant and not protocol.sender  # another variant has such a message too
    path = packet_path(message, f"packets/{protocol.variant}" if is_shared else "packets")
    pages, taken = [Page(message.name, path, whole)], set[str]()
    for form in cases:
        title = ", ".join(case_title(each.switch, each.case, protocol) for each in form.choices)
        name = unused("-".join(each.case.name for each in form.choices)[:_LONGEST_NAME], taken)
        pages.append(Page(title, f"{path.removesuffix('.md')}/{_file_name(name)}.md", form))
    return pages


def packet_page(protocol: Protocol, message: Message, lead: str = "", noun: str = "packet") -> str:
    """`lead` is Markdown that opens the page, and `noun` is the protocol's word for a packet."""
    pages = message_pages(protocol, message)
    return _page(protocol, pages[0], pages, lead, noun)


def _page(
    protocol: Protocol, page: Page, pages: list[Page], lead: str = "", noun: str = "packet"
) -> str:
    message, folder = page.form.message, posixpath.dirname(page.path)
    children = {child.place for child in page.form.children}
    shown = _examples(protocol, protocol.schema.message(message.name), page.form)
    return (
        _templates()
        .get_template("packet.md.j2")
        .render(
            protocol=protocol,
            page=page,
            whole=pages[0],
            cases=[each for each in pages if each.form.place in children],
            link=lambda other: posixpath.relpath(other.path, folder),
            lead=lead,
            noun=noun,
            notes=protocol.examples.get(message.name, {}),
            diagram=layout_diagram(protocol, message),
            tables=Tables(protocol, message),
            examples=[(each, annotated(protocol, each.content)) for each in shown],
        )
    )


def _examples(protocol: Protocol, message: Message, form: Form) -> list[Example]:
    """Those that were made for this page, or else the first that has its form."""
    found = (made_up_examples if form.choices else examples)(protocol, message)
    fitting = [each for each in found if form.place in each.places]
    return [each for each in found if form.has(each.shows)] or fitting[:1]


def _file_name(name: str) -> str:
    return escaped(name.lower(), ("index", "readme"))


def _conditions(form: Form, protocol: Protocol) -> str:
    """When a message has this form."""
    return ", and ".join(
        case_words(each.switch, each.case, protocol)
        if each.case.values
        else _other_words(each.switch, protocol)
        for each in form.choices
    )


def _other_words(switch: Switch, protocol: Protocol) -> str:
    on = expression_words(switch.on, protocol)
    return f"unless {on}" if switch.on.type == "bool" else f"for any other value of {on}"


def page_templates(folder: Path) -> jinja2.Environment:
    return environment_for(
        folder,
        text=text,
        prose=prose,
        spaced=lambda content: content.hex(" "),
        type_name=type_name,
        conditions=_conditions,
        variant_title=variant_title,
        code=lambda name: f"`{name}`" if re.fullmatch(r"[\w-]+", name) else text(name),
    )


@cache
def _templates() -> jinja2.Environment:
    return page_templates(Path(__file__).with_name("templates"))
