"""Decodes many packets at once into columns, by the model. It accepts what the codec accepts."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spec.model import VARINT_BYTES, Condition, Field, Kind, Model, PacketType

from ..common.arrays import Ints, Mask, numbers, slices


class Columns:
    """The fields of the whole packets `data[starts[i]:ends[i]]`. A container is not looked into."""

    def __init__(self, model: Model, data: Any, starts: Ints, ends: Ints) -> None:
        self._dialect = model.dialect
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)
        self._ends = ends
        self._numbers: dict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
        self._spans: dict[str, list[tuple[Ints, Ints, Ints]]] = defaultdict(list)
        self.texts: dict[str, tuple[Ints, pa.Array]] = {}  # indices, -1 for none, and the values
        self._text_names: set[str] = set()
        self._headers = self._bytes[starts]
        self.types = self._headers >> model.type_shift
        self.is_malformed: Mask = np.ones(len(starts), bool)

        counts = np.bincount(self.types, minlength=0x100)
        for packet in model.packets:
            if counts[packet.type]:
                rows = np.flatnonzero(self.types == packet.type)
                self._read_packets(packet, rows, starts[rows])
        for name in self._text_names:
            self._read_texts(name)

    def __len__(self) -> int:
        return len(self.types)

    def has(self, name: str) -> bool:
        return name in self._numbers or name in self._spans

    def number(self, name: str) -> Ints:
        """A number or flag of each packet, or -1."""
        values = np.full(len(self), -1)
        for rows, found in self._numbers.get(name, ()):
            values[rows] = found
        return values

    def span(self, name: str) -> tuple[Ints, Ints]:
        """Where a field of each packet starts and ends, or -1 twice."""
        starts, ends = np.full(len(self), -1), np.full(len(self), -1)
        for rows, start, end in self._spans.get(name, ()):
            starts[rows], ends[rows] = start, end
        return starts, ends

    def text(self, name: str) -> tuple[Ints, pa.Array]:
        return self.texts.get(name) or (np.full(len(self), -1, np.int32), pa.array([], pa.string()))

    def _read_packets(self, packet: PacketType, rows: Ints, starts: Ints) -> None:
        headers, end = self._headers[rows], self._ends[rows]
        self.is_malformed[rows] = (headers & packet.reserved_mask != 0) | _holds(
            packet.forbidden, headers
        )
        for flag in packet.flags:
            self._numbers[flag.name].append((rows, headers >> flag.bit & 1))
        _, at = self._varint(rows, starts + 1)
        for field in packet.body:
            if field.when.always:
                at = self._read(field, rows, at, end)
            else:
                some = np.flatnonzero(_holds(field.when, headers))
                at[some] = self._read(field, rows[some], at[some], end[some])
        self._refuse(rows, at != end)

    def _read(self, field: Field, rows: Ints, at: Ints, end: Ints) -> Ints:
        """Record a field that starts at `at` and must not pass `end`. Gives where it ends."""
        if field.kind is Kind.UINT:
            places = range(field.size)
            value = np.zeros(len(rows), np.int64)
            for place in places if self._dialect.byte_order == "big" else reversed(places):
                value = value << 8 | self._byte(at + place)
            self._numbers[field.name].append((rows, value))
            return self._within(rows, at + field.size, end)
        stop = end
        if field.kind in (Kind.STRING, Kind.PROPERTIES):
            size, at = self._varint(rows, at)
            stop = self._within(rows, at + size, end)
            at = np.minimum(at, stop)
        if field.kind is Kind.PROPERTIES:
            self._read_properties(field, rows, at, stop)
        else:
            self._spans[field.name].append((rows, at, stop))
            if field.kind is Kind.STRING:
                self._text_names.add(field.name)
        return stop.copy()

    def _read_properties(self, block: Field, rows: Ints, at: Ints, end: Ints) -> None:
        seen = {each.id: np.zeros(len(rows), bool) for each in block.properties}
        at = at.copy()
        active = np.flatnonzero(at < end)
        for _ in block.properties:
            ids = self._byte(at[active])
            is_known = np.zeros(len(active), bool)
            for each in block.properties:
                matches = (ids == each.id) & ~seen[each.id][active]
                if len(some := active[matches]):
                    is_known |= matches
                    seen[each.id][some] = True
                    at[some] = self._read(each, rows[some], at[some] + 1, end[some])
            active = active[is_known & (at[active] < end[active])]
        self._refuse(rows, at < end)
        for each in block.properties:
            if not each.required.never:
                self._refuse(rows, _holds(each.required, self._headers[rows]) & ~seen[each.id])

    def _varint(self, rows: Ints, at: Ints) -> tuple[Ints, Ints]:
        first = self._byte(at)
        value, at = (first & 0x7F).astype(np.int64), at + 1
        active = np.flatnonzero(first & 0x80)
        is_low_first = self._dialect.varint_order == "low-first"
        if not is_low_first:
            self._refuse(rows[active], value[active] == 0)
        for place in range(1, VARINT_BYTES):
            if not len(active):
                break
            byte = self._byte(at[active]).astype(np.int64)
            at[active] += 1
            if is_low_first:
                value[active] |= (byte & 0x7F) << 7 * place
                self._refuse(rows[active], byte == 0)
            else:
                value[active] = value[active] << 7 | byte & 0x7F
            active = active[byte >= 0x80]
        self.is_malformed[rows[active]] = True
        return value, at

    def _read_texts(self, name: str) -> None:
        rows, starts, ends = map(np.concatenate, zip(*self._spans[name], strict=True))
        encoded = pc.dictionary_encode(slices(self._data, starts, ends))
        indices = np.full(len(self), -1, np.int32)
        indices[rows] = codes = numbers(encoded.indices)
        try:
            values = encoded.dictionary.cast(pa.string())
        except pa.ArrowInvalid:
            texts = [_utf8(each) for each in encoded.dictionary.to_pylist()]
            self._refuse(rows, np.array([text is None for text in texts])[codes])
            values = pa.array([text or "" for text in texts], pa.string())
        self.texts[name] = indices, values

    def _byte(self, at: Ints) -> Ints:
        found: Ints = self._bytes.take(at, mode="clip")
        return found

    def _within(self, rows: Ints, at: Ints, end: Ints) -> Ints:
        self._refuse(rows, at > end)
        clipped: Ints = np.minimum(at, end)
        return clipped

    def _refuse(self, rows: Ints, is_wrong: Mask) -> None:
        self.is_malformed[rows[is_wrong]] = True


def _holds(condition: Condition, headers: Ints) -> Mask:
    holds = np.zeros(len(headers), bool)
    for tests in condition.alternatives:
        mask = sum(flag.mask for flag, _ in tests)
        holds |= headers & mask == sum(flag.mask for flag, value in tests if value)
    return holds


def _utf8(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
