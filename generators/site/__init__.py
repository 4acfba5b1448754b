"""A site for any protocol: a page for each packet, and test vectors. It works offline."""

from typing import Any

from tbus.spec.protocol import Protocol

from .builder import build_site
from .markup import text
from .pages import message_pages, protocol_pages, variant_title


def build(protocol: Protocol) -> dict[str, bytes]:
    """Every file of the built site, by path. The same protocol gives the same bytes."""
    sections = [{variant_title(each): _entries(each)} for each in protocol.variants]
    settings = {
        "site_name": text(protocol.title),  # the theme does not escape it
        "nav": [{"Overview": "index.md"}, *sections, "vectors.md"],
    }
    return build_site(protocol_pages(protocol), settings)


def _entries(protocol: Protocol) -> list[dict[str, Any]]:
    """Cases stand below their message, unless that is the only one."""
    entries: list[dict[str, Any]] = []
    for message in protocol.schema.messages:
        links = [{text(page.title): page.path} for page in message_pages(protocol, message)]
        is_flat = len(links) == 1 or len(protocol.schema.messages) == 1
        entries += links if is_flat else [{message.name: links}]
    return entries
