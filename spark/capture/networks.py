"""Keeping apart connections whose endpoints are equal, but lie in different tunnels.

The tunnel alone does not tell. One connection may take a different tunnel each way, move to
another, or be captured both inside a tunnel and outside. So a segment in a new tunnel joins a
known connection if their sequence numbers agree. The exceptions are a segment with the same TTL in
another virtual network, and the same SYN between other tunnel ends: each begins a new connection.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import mixed, numbers, whole
from ..common.segments import ACK, FLOW_BYTES, SYN

_NEAR = 16 << 20  # two numbers of one direction, captured at about one time
_MOST_FLOWS, _MOST_CANDIDATES = 1 << 16, 64
_COLUMNS = ["flow", "sender", "seq", "ack", "flags", "ttl", "tunnel"]

_Segment = dict[str, Any]


@dataclass
class _Connection:
    number: int
    latest: dict[int, _Segment] = field(default_factory=dict)  # by sender

    def agrees_with(self, new: _Segment) -> bool:
        own, peer = self.latest.get(new["sender"]), self.latest.get(1 - new["sender"])
        if own:
            networks = own["tunnel"] >> 32, new["tunnel"] >> 32
            is_other = networks[0] != networks[1] or new["flags"] & SYN
            if all(networks) and is_other and own["ttl"] == new["ttl"]:
                return False
            return _are_near(own["seq"], new["seq"], is_exact=own["flags"] & new["flags"] & SYN)
        assert peer
        if new["flags"] & ACK:
            return _are_near(peer["seq"] + 1, new["ack"], peer["flags"] & new["flags"] & SYN)
        return bool(peer["flags"] & ACK) and _are_near(peer["ack"], new["seq"] + 1, True)


@dataclass
class _Flow:
    connections: list[_Connection] = field(default_factory=list)
    by_tunnel: dict[int, _Connection] = field(default_factory=dict)

    def take(self, segment: _Segment) -> int:
        connection = self.by_tunnel.get(segment["tunnel"])
        if connection is None:
            recent = reversed(self.connections[-_MOST_CANDIDATES:])
            connection = next((each for each in recent if each.agrees_with(segment)), None)
        if connection is None:
            self.connections.append(connection := _Connection(len(self.connections)))
        self.by_tunnel[segment["tunnel"]] = connection
        connection.latest[segment["sender"]] = segment
        return connection.number


def kept_apart(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same segments, with the number at the end of `flow` filled in."""
    flows: dict[bytes, _Flow] = {}
    for table in tables:
        yield _numbered(table, flows) if flows or numbers(table["tunnel"]).any() else table


def _numbered(table: pa.Table, flows: dict[bytes, _Flow]) -> pa.Table:
    encoded = pc.dictionary_encode(whole(table["flow"]))
    codes = numbers(encoded.indices).view(np.uint32)
    tracks = mixed(numbers(table["tunnel"]), codes, numbers(table["sender"]))
    track = numbers(pc.dictionary_encode(pa.array(tracks)).indices)
    # Tracks are numbered as they turn up. What counts is each one's first row, what its flow
    # sent just before, and its last row.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(track), prepend=-1))
    lasts = np.zeros(len(firsts), np.int64)
    lasts[track] = np.arange(len(track))
    order = np.argsort(codes, kind="stable")
    before = order[np.flatnonzero(np.isin(order, firsts)) - 1]
    rows = np.unique(np.concatenate((firsts, before, lasts)))
    found = np.zeros(len(firsts), ">u4")
    for each, segment in zip(
        track[rows], table.select(_COLUMNS).take(rows).to_pylist(), strict=True
    ):
        flow = flows.pop(segment["flow"], _Flow())
        flows[segment["flow"]] = flow  # the least recently seen stay first
        found[each] = flow.take(segment)
    for key in list(flows)[: -_MOST_FLOWS // 2] if len(flows) > _MOST_FLOWS else ():
        del flows[key]
    if not found.any():
        return table
    keys = np.frombuffer(encoded.dictionary.buffers()[1], np.uint8)
    keys = keys[: len(encoded.dictionary) * FLOW_BYTES].reshape(-1, FLOW_BYTES)[codes]
    keys[:, -4:] = found[track].view(np.uint8).reshape(-1, 4)
    column = pa.Array.from_buffers(pa.binary(FLOW_BYTES), len(keys), [None, pa.py_buffer(keys)])
    return table.set_column(table.schema.get_field_index("flow"), "flow", column)


def _are_near(one: int, other: int, is_exact: int) -> bool:
    reach = 0 if is_exact else _NEAR
    return (one - other + reach) % (1 << 32) <= 2 * reach
