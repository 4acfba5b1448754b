"""The Scapy layers for TBus: the generic ones, and which packet answers which."""

from pathlib import Path

from tbus.generators.dissectors import scapy
from tbus.spec.protocol import Protocol


def render(protocol: Protocol) -> dict[str, str]:
    additions = scapy.Additions(
        example='TBusPublish(topic="a/b", load=b"hi")',
        replies=(Path(__file__).parent / "runtime" / "replies.py").read_text("utf-8"),
    )
    return scapy.render(protocol, additions)
