"""A protocol in the form that executors get. It needs neither Construct nor the user's file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from struct import unpack_from
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from tbus.codec import runtime

from ..decode.wire import WireFormat

Read = Callable[[bytes, int, int], tuple[str, str | None, Any]]


@dataclass(frozen=True)
class Variant:
    sender: str | None  # the only side that sends these packets
    wire: WireFormat
    source: str = field(repr=False)
    strict_source: str = field(repr=False)

    @property
    def read(self) -> Read:
        """Gives the type, variant and fields of `data[start:end]`, or raises MalformedPacket."""
        return _load(self.wire, self.source)

    @property
    def read_strictly(self) -> Read:
        """It also refuses a length prefix that covers more than the fields take."""
        return _load(self.wire, self.strict_source)


@dataclass(frozen=True)
class Format:
    title: str
    variants: tuple[Variant, ...]
    fields: pa.DataType
    openings: tuple[tuple[bytes, ...], ...] = ()


def sent_by(variants: Iterable[Variant], from_client: bool) -> list[Variant]:
    sender = "client" if from_client else "server"
    return [each for each in variants if each.sender in (None, sender)]


@cache
def _load(wire: WireFormat, source: str) -> Read:
    names = vars(wire.module) | vars(runtime)
    names |= {"unpack_from": unpack_from, "SimpleNamespace": SimpleNamespace}
    exec(compile(f"from __future__ import annotations\n{source}", "fields", "exec"), names)
    read: Read = names["read"]
    return read
