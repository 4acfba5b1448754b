"""Renders the templates of `site/templates/`, and the pages of the packets, to Markdown."""

import re
from collections.abc import Iterable
from functools import partial

import jinja2

from tbus.codec import codec_for
from tbus.conformance.suites.tbus.catalog import cases_of
from tbus.generators.site.pages import packet_page, packet_path, page_templates
from tbus.generators.site.tables import Tables
from tbus.generators.vectors import FILE_NAME, json_lines, vectors
from tbus.spec import RULES, Dialect, Rule, format_dialect
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.extensions import Extension
from tbus.spec.protocols.tbus.lifecycles import MESSAGE
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.rules import MEANINGS
from tbus.spec.schema.analysis import reserved_tags, tag_field
from tbus.spec.schema.model import Message

from . import SOURCES, direct
from .additions import additions
from .commands import commands
from .exchanges import SECTIONS, exchanges_showing
from .navigation import PACKETS_FOLDER, added_packets, frame_path, shown_extensions
from .sequence_diagram import sequence_diagram
from .state_diagram import state_diagram

_EXTENSION_PAGE = "spec/extension.md.j2"


def generated_pages(extended: TBus) -> dict[str, str]:
    """Those of plain TBus, and one for each extension. Only the vectors mix the two."""
    protocol, shown = extended.plain, shown_extensions(extended)
    all_vectors, tag = vectors(extended), tag_field(protocol.schema)
    environment = page_templates(SOURCES / "templates")
    environment.globals.update(
        protocol=protocol,
        dialect=protocol.dialect,
        constants=protocol.constants,
        lifecycles=(*protocol.lifecycles, MESSAGE),
        varint=protocol.named_types["varint"],
        type_field=tag,
        reserved_types=reserved_tags(protocol.schema),
        tables=Tables,
        codec=codec_for(protocol.dialect),
        dialect_file=format_dialect(protocol.dialect),
        is_default_dialect=protocol.dialect == Dialect(),
        rules=list(RULES.values()),
        extensions=shown,
        capabilities_topic=extensions.CAPABILITIES_TOPIC,
        meanings=MEANINGS,
        vectors=all_vectors,
        cases_of=partial(cases_of, extensions=extended.extensions),
        commands=commands,
        state_diagram=state_diagram,
        sequence_diagram=sequence_diagram,
        sections=SECTIONS,
        direct=direct.template_values(),
        exchanges_showing=exchanges_showing,
    )
    pages = {
        name.removesuffix(".j2"): environment.get_template(name).render()
        for name in environment.list_templates(["j2"])
        if name != _EXTENSION_PAGE and "/_" not in name
    }
    for packet in protocol.schema.messages:
        rules = _rules_section(_rules_of(packet, protocol))
        pages[packet_path(packet, PACKETS_FOLDER)] = packet_page(protocol, packet) + rules
    for extension in shown:
        pages |= _extension_pages(environment.get_template(_EXTENSION_PAGE), extension, protocol)
    pages[f"spec/{FILE_NAME}"] = json_lines(all_vectors)
    pages["spec/dialect.toml"] = format_dialect(protocol.dialect)
    return pages | direct.pages()


def _extension_pages(
    template: jinja2.Template, extension: Extension, plain: TBus
) -> dict[str, str]:
    """Its own page, and one for each packet that it adds, or frame in which it carries TBus."""
    name, extended = extension.name, plain.with_extensions([extension.reference])
    pages = {
        f"spec/extensions/{name}.md": template.render(
            extension=extension,
            prose=extension.text("page.md"),
            additions=list(additions(plain, extended)),
            carriers=extended.carriers,
            packets=added_packets(extended),
            frame_path=frame_path,
        )
    }
    for packet in added_packets(extended):
        lead = f"A packet of the extension [`{name}`](../{name}.md)."
        rules = _rules_section(each for each in extension.rules.values() if _names(each, packet))
        pages[frame_path(name, packet)] = packet_page(extended, packet, lead) + rules
    for carrier in extended.carriers:
        lead = f"A frame of [{carrier.title}](../{name}.md)."
        for frame in carrier.schema.messages:
            rules = _rules_section(each for each in extension.rules.values() if _names(each, frame))
            pages[frame_path(name, frame)] = packet_page(carrier, frame, lead, "frame") + rules
    return pages


def _rules_of(packet: Message, protocol: TBus) -> list[Rule]:
    """Those that name it, and those of its rows in the life cycle of a connection."""
    events = {"PUBLISH": ("MESSAGE", "REQUEST", "RESPONSE")}.get(packet.name, (packet.name,))
    served = {row.rule for row in protocol.lifecycles[0].transitions if row.event in events}
    return [rule for rule in RULES.values() if rule.id in served or _names(rule, packet)]


def _names(rule: Rule, packet: Message) -> bool:
    return bool(re.search(rf"\b{packet.name}\b", rule.text))


def _rules_section(rules: Iterable[Rule]) -> str:
    return "\n## Rules\n\n" + "".join(f"- {rule.id} {rule.title}\n" for rule in rules)
