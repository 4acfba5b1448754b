"""The generated part of the site's menu, and the links on rule ids."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor
from markdown.util import AtomicString

from tbus.generators.site.pages import packet_path
from tbus.spec.protocols.direct.rules import RULES as DIRECT_RULES
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.rules import Rule
from tbus.spec.schema.model import Message

from . import direct

PACKETS_FOLDER = "spec/packets"
_AFTER_LINKS = 100  # Python-Markdown's priority; code spans and links go first


def frame_path(extension: str, frame: Message) -> str:
    return packet_path(frame, f"spec/extensions/{extension}")


def shown_extensions(protocol: TBus) -> list[extensions.Extension]:
    return [*map(extensions.load, extensions.names()), *protocol.vendors]


def added_packets(protocol: TBus) -> tuple[Message, ...]:
    return protocol.schema.messages[len(protocol.plain.schema.messages) :]


def with_generated_pages(menu: Any, protocol: TBus) -> Any:
    """Adds the pages of the packets and the extensions below the pages that list them."""
    if menu == f"{PACKETS_FOLDER}/index.md":
        return [
            menu,
            *(packet_path(each, PACKETS_FOLDER) for each in protocol.plain.schema.messages),
        ]
    if menu == direct.MESSAGES_PAGE:
        return [menu, *direct.message_paths()]
    if menu == "spec/extensions.md":
        return [
            menu,
            *(_extension_menu(each, protocol.plain) for each in shown_extensions(protocol)),
        ]
    if isinstance(menu, dict):
        return {title: with_generated_pages(entry, protocol) for title, entry in menu.items()}
    if isinstance(menu, list):
        return [with_generated_pages(entry, protocol) for entry in menu]
    return menu


def _extension_menu(extension: extensions.Extension, plain: TBus) -> Any:
    name, extended = extension.name, plain.with_extensions([extension.reference])
    frames = [frame for each in extended.carriers for frame in each.schema.messages]
    below = [frame_path(name, each) for each in (*added_packets(extended), *frames)]
    page = f"spec/extensions/{name}.md"
    return {name: [page, *below]} if below else page


class RuleLinks(Extension):
    def __init__(self, references: Iterable[str] = ()) -> None:
        super().__init__()
        self._rules = {**extensions.all_rules(tuple(references)), **DIRECT_RULES}

    def extendMarkdown(self, md: Markdown) -> None:
        md.inlinePatterns.register(_RuleLink(self._rules), "rule", _AFTER_LINKS)


class _RuleLink(InlineProcessor):
    ANCESTOR_EXCLUDES = ("a", "h1", "h2", "h3")

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        super().__init__(rf"(?<![\w/-])({'|'.join(rules)})(?![\w/-])")
        self._rules = rules

    def handleMatch(self, m: re.Match[str], data: str) -> tuple[Element, int, int]:  # type: ignore[override]
        rule = self._rules[m[1]]
        link = Element("a", href="/" + rule.page.replace(".html", ".md"), title=rule.title)
        link.text = AtomicString(rule.id)
        return link, m.start(), m.end()
