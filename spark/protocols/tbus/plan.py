"""What every executor needs to know about one analysis."""

import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from tbus.spark.common.arrays import Ints, Mask
from tbus.spec.model import CodeTable, Model
from tbus.spec.protocols.tbus.codes import REQUEST_STATE

if TYPE_CHECKING:
    from tbus.codec.wire import Codec

EARLIEST, LATEST = -(1 << 62), (1 << 63) - 1
LAST_FRAME_TIME = 1 << 62  # in 2116; any Timeout can be added to it

BrokerExtension = tuple[bytes, str]  # a broker's endpoint, and the name of an extension
Span = tuple[int, int]  # the first and the last time


@dataclass(frozen=True)
class Schema:
    model: Model
    # Rendered on the driver, so that executors need neither Construct nor Jinja.
    source: str

    @property
    def codec(self) -> "Codec":
        return _codec(self.source)


@dataclass(frozen=True, kw_only=True)
class Plan:
    tbus: Schema  # with what every extension adds
    retcp: Schema
    unlisted_fields: frozenset[str]  # those of extensions, which may be secrets
    added_codes: Mapping[str, Mapping[int, str]]  # by table and value, the extension that adds it
    rule_texts: Mapping[str, str]  # executors get our code, but not `rules.toml`
    paths: tuple[str, ...] = ()
    ports: frozenset[int] = frozenset()
    are_ports_given: bool = False
    # Those on which each was recognised. They are read if they are among `ports`.
    plain_ports: frozenset[int] = frozenset()
    retcp_ports: frozenset[int] = frozenset()
    named_extensions: frozenset[str] = frozenset()
    # What an earlier reading of the same captures has shown.
    extensions_on: frozenset[BrokerExtension] = frozenset()
    extensions_off: Mapping[BrokerExtension, Span] = field(default_factory=dict)
    since: int = EARLIEST
    until: int = LATEST
    flow_buckets: int = 1
    request_buckets: int = 1
    batch_rows: int = 1 << 17
    batch_bytes: int = 32 << 20

    @property
    def model(self) -> Model:
        return self.tbus.model

    @property
    def failures(self) -> dict[int, str]:
        """The states in which a request has failed, with their names."""
        table = next(each for each in self.model.code_tables if each.name == REQUEST_STATE.name)
        added = self.codes_added_to(table)
        return {code.value: code.name for code in table.codes if code.value in added}

    def codes_added_to(self, table: CodeTable) -> Mapping[int, str]:
        return self.added_codes.get(table.name, {})

    def covers(self, times: Ints) -> Mask:
        inside: Mask = (times >= self.since) & (times < self.until)
        return inside


@cache
def _codec(source: str) -> "Codec":
    module = types.ModuleType(f"tbus.codec.wire_{len(sys.modules)}")
    module.__package__ = "tbus.codec"
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, module.__name__, "exec"), vars(module))
    codec: Codec = module.CODEC
    return codec
