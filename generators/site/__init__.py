"""A site for any protocol: a page for each packet, and test vectors. It works offline."""

from tbus.spec.protocol import Protocol

from .builder import build_site
from .markup import text
from .pages import packet_path, protocol_pages


def build(protocol: Protocol) -> dict[str, bytes]:
    """Every file of the built site, by path. The same protocol gives the same bytes."""
    packets = [{each.name: packet_path(each)} for each in protocol.schema.messages]
    settings = {
        "site_name": text(protocol.title),  # the theme does not escape it
        "nav": [{"Overview": "index.md"}, {"Packets": packets}, "vectors.md"],
    }
    return build_site(protocol_pages(protocol), settings)
