"""TCP headers: from datagrams to rows of segments, and the bucket that each belongs to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, Mask, mixed, numbers, slices
from ..common.segments import ADDRESS_BYTES, ENDPOINT_BYTES, FLOW_BYTES, SEGMENTS
from .ip import long_addresses
from .padding import unpadded_lengths
from .records import Bytes, Datagrams, Frames, gather, where

_HEADER = np.dtype(
    [
        ("ports", "u4"),
        ("seq", ">u4"),
        ("ack", ">u4"),
        ("words", "u1"),
        ("flags", "u1"),
        ("window", ">u2"),
    ]
)
_SHORTEST_HEADER = 20
_TIMESTAMPS = 0x0101080A  # two NOPs, then the option's kind and length: as RFC 7323 advises


@dataclass
class Directions:
    """The distinct directions of flows among some segments, as columns."""

    flow: Bytes  # a row each
    sender: Ints
    source_port: Ints
    destination_port: Ints
    bucket: Ints
    key: Ints  # a hash of the flow, with the sender as its lowest bit


class Segments:
    """The TCP segments among some datagrams. What is true of a whole flow is worked out once."""

    def __init__(self, frames: Frames, datagrams: Datagrams, buckets: int) -> None:
        header = gather(frames.data, datagrams.start, _HEADER)
        header_bytes = (header["words"] >> 4) * np.uint8(4)
        is_valid = datagrams.start + _HEADER.itemsize <= datagrams.captured_end
        is_valid &= header_bytes >= _SHORTEST_HEADER
        payload_start = datagrams.start + header_bytes
        is_valid &= payload_start <= datagrams.wire_end
        sound = where(is_valid)
        self._frames, self._datagrams = frames, datagrams.only(is_valid)
        self._header, self._payload_start = header[sound], payload_start[sound]
        self.flags: Ints = self._header["flags"].copy()
        addresses = self._datagrams.addresses.view(np.uint32)
        keys = np.empty((len(addresses), addresses.shape[1] + 1), np.uint32)
        for column in range(addresses.shape[1]):
            keys[:, column] = addresses[:, column]
        keys[:, -1] = self._header["ports"]
        self.direction, distinct = distinct_rows(keys.view(np.uint8))
        self.directions = _directions(distinct, buckets)

    def __len__(self) -> int:
        return len(self.direction)

    def files(self) -> Ints:
        files: Ints = self._frames.file[self._datagrams.rows]
        return files

    def on_ports(self, ports: frozenset[int]) -> Mask:
        """For each direction."""
        wanted = list(ports)
        is_from = np.isin(self.directions.source_port, wanted)
        return is_from | np.isin(self.directions.destination_port, wanted)

    def buckets(self, chosen: Ints | slice) -> Ints:
        buckets: Ints = self.directions.bucket[self.direction[chosen]]
        return buckets

    def keep_together(self, ports: frozenset[int], buckets: int) -> None:
        """Give all the flows of each of these ports one bucket."""
        for index, port in enumerate(sorted(ports)):
            self.directions.bucket[self.on_ports(frozenset([port]))] = index % buckets

    def payload_spans(self) -> tuple[Bytes, Ints, Ints, Ints]:
        """The buffer; where each payload starts; where it ends there, and on the wire."""
        datagrams = self._datagrams
        return self._frames.data, self._payload_start, datagrams.captured_end, datagrams.wire_end

    def headers(self, chosen: Ints | slice) -> dict[str, pa.Array | Ints]:
        """The columns of SEGMENTS from `time` to `flags`."""
        rows, direction = self._datagrams.rows[chosen], self.direction[chosen]
        return {
            "time": self._frames.time.take(rows),
            "file": self._frames.file.take(rows),
            "frame": self._frames.number.take(rows),
            "flow": _binary(self.directions.flow.take(direction, axis=0)),
            "sender": self.directions.sender.take(direction),
            "seq": self._header["seq"][chosen].astype(np.uint32),
            "ack": self._header["ack"][chosen].astype(np.uint32),
            "flags": self.flags[chosen],
        }

    def table(self, chosen: Ints | slice) -> pa.Table:
        start, end = self._payload_start[chosen], self._datagrams.captured_end[chosen]
        datagrams, length = self._datagrams, self.lengths()[chosen]
        header, ip_id, ttl = (
            self._headers_of(chosen),
            datagrams.ip_id[chosen],
            datagrams.ttl[chosen],
        )
        words = header.view(np.uint64).reshape(-1, 2)
        rest = length.astype(np.uint64) << np.uint64(16) | ip_id
        options = self._option_word(chosen, 4) << np.uint64(32) | self._option_word(chosen, 20)
        capture_point = mixed(datagrams.capture_point[chosen], ttl) >> np.uint64(32)
        columns = self.headers(chosen) | {
            "window": header["window"].astype(np.uint16),
            "length": length,
            "payload": slices(
                self._frames.data, np.minimum(start, end), np.minimum(start + length, end)
            ),
            "ip_id": ip_id,
            "ttl": ttl,
            "fingerprint": mixed(self.keys(chosen), words[:, 0], words[:, 1], rest, options),
            "capture_point": capture_point.astype(np.uint32),
            "tunnel": datagrams.tunnel[chosen],
            "seen_elsewhere": np.zeros(len(start), np.bool_),
            "unproven_ms": np.zeros(len(start), np.uint32),
        }
        return pa.table(columns, SEGMENTS)

    def keys(self, chosen: Ints | slice) -> Ints:
        keys: Ints = self.directions.key[self.direction[chosen]]
        return keys

    def lengths(self) -> Ints:
        """Of the payloads on the wire."""
        lengths: Ints = (self._datagrams.wire_end - self._payload_start).astype(np.uint32)
        if len(rows := np.flatnonzero(self._datagrams.may_be_padded & (lengths > 0))):
            starts, ends = self._payload_start[rows], self._datagrams.wire_end[rows]
            payloads = slices(self._frames.data, starts, ends).to_pylist()
            lengths[rows] = unpadded_lengths(self._header, self.keys(slice(None)), rows, payloads)
        return lengths

    def timestamps(self) -> Ints:
        """Each sender's own clock, or 0."""
        is_stamped = self._option_word(slice(None), 0) == _TIMESTAMPS
        return np.where(is_stamped, self._option_word(slice(None), 4), 0)

    def _headers_of(self, chosen: Ints | slice) -> Ints:
        """NumPy copies plain bytes much faster than records."""
        headers: Ints = self._header.view(f"V{_HEADER.itemsize}")[chosen].view(_HEADER)
        return headers

    def _option_word(self, chosen: Ints | slice, offset: int) -> Ints:
        """Four bytes of the options, or 0. TSval is at 4 as a rule, and the end of a SACK at 20."""
        at = self._datagrams.start[chosen] + (_SHORTEST_HEADER + offset)
        end = np.minimum(self._payload_start[chosen], self._datagrams.captured_end[chosen])
        words = np.zeros(len(at), np.uint64)
        rows = where(at + 4 <= end)
        words[rows] = gather(self._frames.data, at[rows], ">u4")
        return words


def distinct_rows(rows: Bytes) -> tuple[Ints, Bytes]:
    """The distinct rows of a matrix, and first, which of them each row is."""
    encoded = pc.dictionary_encode(_binary(rows))
    count, width = len(encoded.dictionary), rows.shape[1]
    distinct = np.frombuffer(encoded.dictionary.buffers()[1] or b"", np.uint8, count * width)
    return numbers(encoded.indices).astype(np.intp), distinct.reshape(count, width)


def _binary(rows: Bytes) -> pa.Array:
    buffer = pa.py_buffer(rows.reshape(-1))
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, buffer])


def _directions(keys: Bytes, buckets: int) -> Directions:
    """`keys` has rows of two addresses and two ports."""
    count = len(keys)
    ports = np.ascontiguousarray(keys[:, -4:])
    ends = np.empty((count, 2, ENDPOINT_BYTES), np.uint8)
    ends[:, :, :ADDRESS_BYTES] = long_addresses(keys[:, :-4]).reshape(count, 2, ADDRESS_BYTES)
    ends[:, :, ADDRESS_BYTES:] = ports.reshape(count, 2, 2)
    source, destination = ends.view(f"S{ENDPOINT_BYTES}").reshape(count, 2).T
    is_reversed = source > destination
    ends[is_reversed] = ends[is_reversed, ::-1]
    both, sender = ends.reshape(count, 2 * ENDPOINT_BYTES), is_reversed.astype(np.uint8)
    flow = np.pad(both, ((0, 0), (0, FLOW_BYTES - 2 * ENDPOINT_BYTES)))
    source_port, destination_port = ports.view(">u2").T.astype(np.int64)
    key = mixed(*both.view("<u4").T, np.zeros(count, np.uint8))
    bucket = ((key >> np.uint64(32)) % np.uint64(buckets)).astype(np.int32)
    key = key & ~np.uint64(1) | sender
    return Directions(flow, sender, source_port, destination_port, bucket, key)
