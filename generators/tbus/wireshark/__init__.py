"""The Wireshark dissector for TBus: the generic one, and links between requests and responses."""

from pathlib import Path

from tbus.generators.dissectors import wireshark
from tbus.spec.protocol import Protocol


def render(protocol: Protocol) -> dict[str, str]:
    additions = wireshark.Additions(
        description="Testos Bus",
        lua=(Path(__file__).parent / "runtime" / "requests.lua").read_text("utf-8"),
        field_names=("request_in", "response_in", "response_time"),
    )
    return wireshark.render(protocol, additions)
