"""The ways between pages that the model decides: the packets' menu, and links on rule ids."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor
from markdown.util import AtomicString

from tbus.spec.model import Model
from tbus.spec.protocols.tbus import extensions

from ..framing import framings
from .frames import frame_page

_PACKETS = "spec/packets/index.md"
_EXTENSIONS = "spec/extensions.md"
_AFTER_LINKS = 100  # Python-Markdown's priority; code spans and links go first


def with_generated_pages(menu: Any, model: Model) -> Any:
    if menu == _PACKETS:
        return [menu, *(f"spec/packets/{packet.name.lower()}.md" for packet in model.packets)]
    if menu == _EXTENSIONS:
        return [menu, *(_extension_menu(name, model) for name in extensions.names())]
    if isinstance(menu, dict):
        return {title: with_generated_pages(entry, model) for title, entry in menu.items()}
    return (
        [with_generated_pages(entry, model) for entry in menu] if isinstance(menu, list) else menu
    )


def _extension_menu(name: str, model: Model) -> Any:
    page = f"spec/extensions/{name}.md"
    frames = [
        frame_page(framing, frame)
        for framing in framings((name,), model.dialect)
        for frame in framing.model.packets
    ]
    return {name: [page, *frames]} if frames else page


class RuleLinks(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        pattern = rf"(?<![\w/-])({'|'.join(extensions.all_rules())})(?![\w/-])"
        md.inlinePatterns.register(_RuleLink(pattern), "rule", _AFTER_LINKS)


class _RuleLink(InlineProcessor):
    ANCESTOR_EXCLUDES = ("a", "h1", "h2", "h3")

    def handleMatch(self, m: re.Match[str], data: str) -> tuple[Element, int, int]:  # type: ignore[override]
        rule = extensions.all_rules()[m[1]]
        link = Element("a", href="/" + rule.page.replace(".html", ".md"), title=rule.title)
        link.text = AtomicString(rule.id)
        return link, m.start(), m.end()
