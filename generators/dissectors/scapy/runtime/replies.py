"""Which packet answers which. A protocol that knows can bring its own version of this file."""

from scapy.packet import Packet


def is_reply(reply: Packet, question: Packet) -> bool:
    """A schema does not say which packet answers which."""
    return False
