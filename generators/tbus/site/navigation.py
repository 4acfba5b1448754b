"""The generated part of the site's menu, and the links on rule ids."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor
from markdown.util import AtomicString

from tbus.generators.site.pages import packet_path
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.protocol import TBus, tbus
from tbus.spec.schema.model import Message

PACKETS_FOLDER = "spec/packets"
_AFTER_LINKS = 100  # Python-Markdown's priority; code spans and links go first


def frame_path(extension: str, frame: Message) -> str:
    return packet_path(frame, f"spec/extensions/{extension}")


def with_generated_pages(menu: Any, protocol: TBus) -> Any:
    """Adds the pages of the packets and the extensions below the pages that list them."""
    if menu == f"{PACKETS_FOLDER}/index.md":
        return [menu, *(packet_path(each, PACKETS_FOLDER) for each in protocol.schema.messages)]
    if menu == "spec/extensions.md":
        return [menu, *(_extension_menu(name, protocol) for name in extensions.names())]
    if isinstance(menu, dict):
        return {title: with_generated_pages(entry, protocol) for title, entry in menu.items()}
    if isinstance(menu, list):
        return [with_generated_pages(entry, protocol) for entry in menu]
    return menu


def _extension_menu(name: str, protocol: TBus) -> Any:
    page, carriers = f"spec/extensions/{name}.md", tbus(protocol.dialect, [name]).carriers
    frames = [frame_path(name, frame) for each in carriers for frame in each.schema.messages]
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
