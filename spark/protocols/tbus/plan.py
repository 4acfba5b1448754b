"""What every executor needs to know about one analysis of TBus."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spark.job import plan
from tbus.spec.protocols.tbus.codes import REQUEST_STATE
from tbus.spec.schema.model import CodeTable

from .detection import PortDetector
from .tables import CONNECTIONS, REQUESTS, VIOLATIONS

BrokerExtension = tuple[bytes, str]  # a broker's endpoint, and the name of an extension
Span = tuple[int, int]  # the first and the last time


@dataclass(frozen=True, kw_only=True)
class Plan(plan.Plan):
    wire: WireFormat  # with what every extension adds
    retcp: WireFormat
    hidden_columns: frozenset[str]  # those of extensions, which may hold secrets
    added_codes: Mapping[str, Mapping[int, str]]  # by table and value, the extension that adds it
    rule_texts: Mapping[str, str]  # executors get our code, but not `rules.toml`
    are_ports_given: bool = False
    # The ports on which each was recognised. They are read if they are among `ports`.
    plain_ports: frozenset[int] = frozenset()
    retcp_ports: frozenset[int] = frozenset()
    named_extensions: frozenset[str] = frozenset()
    # What an earlier reading of the same captures has shown.
    extensions_on: frozenset[BrokerExtension] = frozenset()
    extensions_off: Mapping[BrokerExtension, Span] = field(default_factory=dict)
    request_buckets: int = 1

    @property
    def detector(self) -> PortDetector:
        return PortDetector(self.wire, self.retcp, self.plain_ports, self.retcp_ports, self.ports)

    @property
    def packets_schema(self) -> pa.Schema:
        return packet_table(self.wire).schema(self.hidden_columns)

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        others = {"connections": CONNECTIONS, "requests": REQUESTS, "violations": VIOLATIONS}
        return {"packets": self.packets_schema, **others}

    @property
    def failures(self) -> dict[int, str]:
        """The states in which a request has failed, with their names."""
        table = self.wire.schema.code_table(REQUEST_STATE.name)
        added = self.codes_added_to(table)
        return {code.value: code.name for code in table.codes if code.value in added}

    def codes_added_to(self, table: CodeTable) -> Mapping[int, str]:
        return self.added_codes.get(table.name, {})
