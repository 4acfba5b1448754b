"""Hypothesis strategies for valid and damaged packets: of TBus, or of the `protocol` given."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hypothesis import reject
from hypothesis import strategies as st

from tbus.codec import codec_for
from tbus.codec.loading import load
from tbus.spec import Dialect
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.tbus.protocol import TBus, tbus

from .packets.codec import Codec
from .packets.damage import DAMAGE, damaged
from .packets.valid import valid_packets

__all__ = ["DAMAGE_KINDS", "DamagedPacket", "damaged_packets", "packets"]

DAMAGE_KINDS: tuple[str, ...] = tuple(DAMAGE)


class DamagedPacket(NamedTuple):
    """Bytes that are not one well-formed packet, and which of DAMAGE_KINDS made them so."""

    data: bytes
    kind: str


def packets(
    *,
    protocol: Protocol | None = None,
    types: Iterable[str] | None = None,
    **fields: st.SearchStrategy[Any],
) -> st.SearchStrategy[Any]:
    """Valid packets, of the named `types` or of all. TBus's are the same in every dialect.

    A keyword replaces the strategy of the flag or field with that name, as in
    `packets(types=["PUBLISH"], topic=st.just("t"))`.
    """
    protocol = protocol or tbus()
    return valid_packets(protocol.schema, _codec_of(protocol), types, fields)


def damaged_packets(
    dialect: Dialect | None = None,
    *,
    protocol: Protocol | None = None,
    of: st.SearchStrategy[Any] | None = None,
    kinds: Iterable[str] = DAMAGE_KINDS,
) -> st.SearchStrategy[DamagedPacket]:
    """A packet from `of`, with one damage that makes it malformed in `dialect` or `protocol`."""
    if dialect and protocol:
        raise ValueError("give a dialect of TBus or a protocol, not both")
    if unknown := sorted(set(names := list(kinds)) - set(DAMAGE)):
        raise ValueError(f"there is no damage named {', '.join(unknown)}")
    protocol = protocol or tbus(dialect)
    schema, codec = protocol.schema, _codec_of(protocol)
    valid = packets(protocol=protocol) if of is None else of

    @st.composite
    def damaged_packet(draw: st.DrawFn) -> DamagedPacket:
        packet, first = draw(valid), draw(st.integers(0, len(names) - 1))
        # Not every damage applies to a packet, or leaves it malformed: take the first that does.
        for kind in names[first:] + names[:first]:
            data = damaged(packet, kind, schema, codec, lambda among: draw(st.sampled_from(among)))
            if data is not None:
                return DamagedPacket(data, kind)
        reject()

    return damaged_packet()


def _codec_of(protocol: Protocol) -> Codec:
    """All dialects of TBus share the packet classes of `tbus.codec.wire`."""
    if isinstance(protocol, TBus):
        return codec_for(protocol.dialect, protocol.extensions)
    codec: Codec = load(protocol).CODEC
    return codec
