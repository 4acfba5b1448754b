"""Decodes many packets into columns. It accepts exactly what the codec accepts.

Messages with a flat layout are read together with NumPy, and the others one by one by the codec.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.codec.runtime import MalformedPacket

from ..common.arrays import Ints, Mask, coded, numbers, optional, slices
from ..common.tables import FLAG, FLOAT, TEXT, UNSIGNED_64
from .conversion import member_values
from .table import MessageColumns, packet_table
from .vectorized import Found, Key, VectorReader, as_int64
from .wire import WireFormat

_NO_LIMIT = 1 << 62


class Columns:
    """The fields of the packets `data[starts[i]:ends[i]]`. A container is not looked into.

    If packets `may_be_cut`, one whose payload is cut short still counts as well-formed.
    `number`, `span` and `text` know only the messages that are flat, and `array` knows all.
    """

    def __init__(
        self, wire: WireFormat, data: Any, starts: Ints, ends: Ints, may_be_cut: bool = False
    ) -> None:
        self._wire, self._data = wire, data
        self._found = Found()
        self._decoded: dict[str, list[Any]] = {}  # by column, what the codec gave for each row
        self.types = _message_types(wire, data, starts, ends)
        self.is_malformed: Mask = np.ones(len(starts), bool)

        messages, content = packet_table(wire).messages, np.frombuffer(data, np.uint8)
        counts = np.bincount(self.types, minlength=len(messages))
        for index in np.flatnonzero(counts[: len(messages)]).tolist():
            own, rows = messages[index], np.flatnonzero(self.types == index)
            if own.is_flat:
                reader, end = VectorReader(content, rows, self._found, own.names), ends[rows]
                reached = reader.read(own.message.struct, starts[rows], end, may_be_cut)
                self.is_malformed[rows] = reader.is_malformed | (reached != end)
            else:
                self._decode_each(own, rows, starts[rows], ends[rows])
        # For each text: the index of each row's value, or -1, and the distinct values.
        self.texts = {key: self._read_texts(key) for key in self._found.texts}

    def __len__(self) -> int:
        return len(self.types)

    def is_a(self, *names: str) -> Mask:
        """Which packets are one of these messages."""
        is_named = np.array([*(each.name in names for each in self._wire.schema.messages), False])
        found: Mask = is_named[self.types]
        return found

    def has(self, name: str) -> bool:
        return (name,) in self._found.numbers or (name,) in self._found.spans

    def number(self, name: str) -> Ints:
        """An unsigned number or a flag of each packet, or -1."""
        values = np.full(len(self), -1)
        for rows, part in self._found.numbers.get((name,), ()):
            values[rows] = part
        return values

    def span(self, *key: str) -> tuple[Ints, Ints]:
        """Where a field of each packet starts and ends, or -1 twice."""
        starts, ends = np.full(len(self), -1), np.full(len(self), -1)
        for rows, start, end in self._found.spans.get(key, ()):
            starts[rows], ends[rows] = start, end
        return starts, ends

    def text(self, *key: str) -> tuple[Ints, pa.Array]:
        return self.texts.get(key) or (np.full(len(self), -1, np.int32), pa.array([], TEXT))

    def array(self, name: str, type_: pa.DataType) -> pa.Array:
        """A column of the table. Text is dictionary-encoded, and bytes are `large_binary`."""
        flat = self._array((name,), type_)
        if name not in self._decoded:
            return flat
        decoded = pa.array(self._decoded[name], type_)
        if self.has(name):
            decoded = pc.if_else(decoded.is_valid(), decoded, flat.cast(type_))
        return pc.dictionary_encode(decoded) if type_ == TEXT else decoded.cast(flat.type)

    def _array(self, key: Key, type_: pa.DataType) -> pa.Array:
        if type_ == TEXT:
            return coded(*self.text(*key))
        if type_ == pa.binary():
            return _contents(self._data, *self.span(*key))
        if key not in self._found.numbers:
            return pa.nulls(len(self), type_)
        is_present = np.zeros(len(self), bool)
        values = np.zeros(len(self), {FLAG: bool, FLOAT: np.float64}.get(type_, np.int64))
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            for rows, part in self._found.numbers[key]:
                is_present[rows], values[rows] = True, part
        if pa.types.is_struct(type_):
            parts = [self._array((*key, each.name), each.type).cast(each.type) for each in type_]
            return pa.StructArray.from_arrays(parts, fields=list(type_), mask=pa.array(~is_present))
        if type_ == UNSIGNED_64:
            return optional(values.view(np.uint64), is_present).cast(type_)
        return optional(values, is_present)

    def _decode_each(self, own: MessageColumns, rows: Ints, starts: Ints, ends: Ints) -> None:
        decode = self._wire.codec.decode
        columns = [self._decoded.setdefault(name, [None] * len(self)) for name in own.conversions]
        for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
            try:
                values = member_values(decode(bytes(self._data[start:end])))
            except MalformedPacket:
                continue
            self.is_malformed[row] = False
            for column, each, value in zip(columns, own.conversions.values(), values, strict=True):
                column[row] = each.apply(value)

    def _read_texts(self, key: Key) -> tuple[Ints, pa.Array]:
        rows, starts, ends = map(np.concatenate, zip(*self._found.spans[key], strict=True))
        encoded = pc.dictionary_encode(slices(self._data, starts, ends))
        indices = np.full(len(self), -1, np.int32)
        indices[rows] = codes = numbers(encoded.indices)
        try:
            return indices, encoded.dictionary.cast(TEXT)
        except pa.ArrowInvalid:
            texts = [_utf8(each) for each in encoded.dictionary.to_pylist()]
            self.is_malformed[rows] |= np.array([text is None for text in texts])[codes]
            return indices, pa.array([text or "" for text in texts], TEXT)


def _message_types(wire: WireFormat, data: Any, starts: Ints, ends: Ints) -> Ints:
    """The index of each packet's message in the schema, or the index after the last."""
    frame, messages = wire.schema.frame, wire.schema.messages
    if frame.tag is None:
        return np.zeros(len(starts), np.int64)
    count = [field.name for field in frame.header.fields].index(frame.tag.path[0]) + 1
    reader = VectorReader(np.frombuffer(data, np.uint8), starts, Found())
    reader.read(replace(frame.header, fields=frame.header.fields[:count]), starts, ends)
    known = pa.array([as_int64(each.tag or 0) for each in messages])
    return numbers(pc.index_in(reader.evaluate(frame.tag), known).fill_null(len(messages)))


def frame_extents(wire: WireFormat, data: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """Where each packet's header ends, and where it says that the packet does. Unchecked."""
    frame = wire.schema.frame
    assert frame.size is not None
    reader = VectorReader(data, starts, Found())
    body = reader.read(frame.header, starts, np.full(len(starts), _NO_LIMIT))
    return body, body + reader.evaluate(frame.size)


def _contents(data: Any, starts: Ints, ends: Ints) -> pa.Array:
    is_present = starts >= 0
    _, offsets, content = slices(data, starts * is_present, ends * is_present).buffers()
    validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
    return pa.Array.from_buffers(pa.large_binary(), len(starts), [validity, offsets, content])


def _utf8(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
