"""Direct's messages as objects, as bytes and in words. A topic is written here with dots."""

from ipaddress import ip_address
from typing import Any, TypeAlias

from tbus.codec import direct as wire
from tbus.common.address import Address
from tbus.common.text import quote
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.transport.frames import Frames

__all__ = ["wire"]

Message: TypeAlias = Any  # of any class in `wire`
TYPE_AT, FLAGS_AT = 4, 5


class _DirectFrames(Frames):
    def shown(self, value: Any) -> str:
        if isinstance(value, wire.Address):
            return str(endpoint(value) or quote(value.unix_path or ""))
        if isinstance(value, list) and value[-1:] == [""]:
            return quote(dotted(value), 60)
        return super().shown(value)


FRAMES = _DirectFrames(wire.CODEC)
encode, describe = FRAMES.encode, FRAMES.describe


def wrong(expected: str, got: Message, symptom: Symptom = Symptom.WRONG) -> Breach:
    return Breach(expected, describe(got), symptom, got=encode(got))


def frame(type_: int, content: bytes = b"", flags: int = 0) -> bytes:
    """A message that the codec would not write."""
    return len(content).to_bytes(4) + bytes([type_, flags]) + content


def elements(topic: str) -> list[str]:
    return [*topic.split("."), ""] if topic else [""]


def dotted(topic: list[str]) -> str:
    return ".".join(topic[:-1])


def depth(topic: str) -> int:
    """Its PrefixN."""
    return sum(element != "*" for element in topic.split("."))


def covers(pattern: str, topic: str) -> bool:
    """Whether `pattern` matches every topic that `topic` does."""
    return f"{topic}.".startswith(pattern[:-1]) if pattern.endswith("*") else pattern == topic


def overlap(one: str, other: str) -> bool:
    return covers(one, other) or covers(other, one)


def ticks(seconds: float) -> int:
    return round(seconds * wire.TICKS_PER_SECOND)


def on_wire(address: Address) -> wire.Address:
    ip = ip_address(address.host).packed
    if len(ip) == 4:
        return wire.Address(has_ipv4=True, tcp=True, port=address.port, ipv4=ip)
    return wire.Address(has_ipv6=True, tcp=True, port=address.port, ipv6=ip)


def hosts(address: wire.Address) -> list[str]:
    ips = (ip_address(it) for it in (address.ipv4, address.ipv6) if it)
    return [str(getattr(ip, "ipv4_mapped", None) or ip) for ip in ips]


def endpoint(address: wire.Address) -> Address | None:
    return next((Address(host, address.port) for host in hosts(address)), None)
