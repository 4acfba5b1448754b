"""Renders the templates of `site/templates/` to Markdown."""

import html
import json
import re
from collections.abc import Iterable
from functools import partial

from tbus.codec import codec_for
from tbus.common.version import VERSION
from tbus.conformance.suites.tbus.catalog import cases_of
from tbus.generators.rendering import environment_for
from tbus.spec import RULES, Dialect, Rule, format_dialect
from tbus.spec.model import Model, PacketType
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES, MESSAGE
from tbus.spec.rules import MEANINGS
from tbus.spec.walker import model_for

from ..framing import framings
from . import SOURCES
from .additions import additions, type_name
from .bit_diagram import bit_diagram
from .commands import commands
from .examples import examples, guide, vectors
from .exchange import Exchange
from .extension_exchanges import AUTH, ERRORS, SHARED
from .frames import FrameGuide, frame_page
from .mesh_exchanges import MESH
from .message_exchanges import MESSAGES, OBSERVING
from .request_exchanges import OFFLINE, REQUESTS, STORED
from .sequence_diagram import sequence_diagram
from .state_diagram import state_diagram

SECTIONS = (MESSAGES, REQUESTS, STORED, OFFLINE, OBSERVING, MESH, ERRORS, SHARED, AUTH)
_PACKET_PAGE = "spec/packet.md.j2"
_EXTENSION_PAGE = "spec/extension.md.j2"
_MARKUP = re.compile(r"[\\`*_\[\]{}|#]")


def generated_pages(model: Model) -> dict[str, str]:
    all_vectors = vectors(model)
    environment = environment_for(SOURCES / "templates")
    environment.filters.update(text=_text, prose=_prose, spaced=_spaced, type_name=type_name)
    environment.globals.update(
        model=model,
        framing=None,
        codec=codec_for(model.dialect),
        version=VERSION,
        dialect_file=format_dialect(model.dialect),
        is_default_dialect=model.dialect == Dialect(),
        rules=list(RULES.values()),
        extensions=[*map(extensions.load, extensions.names())],
        capabilities_topic=extensions.CAPABILITIES_TOPIC,
        meanings=MEANINGS,
        vectors=all_vectors,
        cases_of=cases_of,
        commands=commands,
        guide=guide,
        rules_naming=_rules_naming,
        examples=partial(examples, model=model),
        bit_diagram=partial(bit_diagram, model=model),
        state_diagram=state_diagram,
        sequence_diagram=sequence_diagram,
        sections=SECTIONS,
        message_lifecycle=MESSAGE,
        exchanges_showing=exchanges_showing,
    )
    pages = {
        name.removesuffix(".j2"): environment.get_template(name).render()
        for name in environment.list_templates(["j2"])
        if name not in (_PACKET_PAGE, _EXTENSION_PAGE) and "/_" not in name
    }
    for packet in model.packets:
        page = environment.get_template(_PACKET_PAGE).render(packet=packet)
        pages[f"spec/packets/{packet.name.lower()}.md"] = page
    for name in extensions.names():
        extension = extensions.load(name)
        pages[f"spec/extensions/{name}.md"] = environment.get_template(_EXTENSION_PAGE).render(
            extension=extension,
            prose=(extension.folder / "page.md").read_text("utf-8"),
            additions=additions(model, model_for(model.dialect, (name,))),
            framings=framings((name,), model.dialect),
            frame_page=frame_page,
        )
    for framing in framings(extensions.names(), model.dialect):
        frames = FrameGuide(framing, model)
        for frame in framing.model.packets:
            pages[frame_page(framing, frame)] = environment.get_template(_PACKET_PAGE).render(
                packet=frame,
                framing=framing,
                guide=frames.notes,
                examples=frames.examples,
                rules_naming=frames.rules,
                bit_diagram=partial(bit_diagram, model=framing.model, rest="whole TBus packets"),
            )
    pages["spec/vectors.jsonl"] = "".join(json.dumps(each) + "\n" for each in all_vectors)
    pages["spec/dialect.toml"] = format_dialect(model.dialect)
    return pages


def exchanges_showing(lifecycle: str, state: str, event: str) -> list[Exchange]:
    row = f"{lifecycle} {state} {event}"
    return [each for section in SECTIONS for each in section.exchanges if row in each.shows]


def _text(value: object) -> str:
    """Shown as it is, whatever Markdown or HTML it holds."""
    escaped = html.escape(str(value), quote=False)
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", escaped).replace("\n", " ")


def _prose(value: str) -> str:
    """Code spans are the only Markdown in it."""
    parts = value.split("`")
    return "`".join(part if index % 2 else _text(part) for index, part in enumerate(parts))


def _spaced(content: bytes) -> str:
    return content.hex(" ")


def _rules_naming(packet: PacketType) -> Iterable[Rule]:
    """Those that name it, and those that its rows in the connection's life cycle serve."""
    events = {"PUBLISH": ("MESSAGE", "REQUEST", "RESPONSE")}.get(packet.name, (packet.name,))
    served = {row.rule for row in LIFECYCLES[0].transitions if row.event in events}
    name = re.compile(rf"\b{packet.name}\b")
    return [rule for rule in RULES.values() if rule.id in served or name.search(rule.text)]
