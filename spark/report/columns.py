"""Columns of the tables as NumPy arrays, however their text is encoded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, Mask, numbers, whole
from .names import LONGEST_TEXT, shortened


def integers(table: pa.Table, name: str) -> Ints:
    """Null counts as 0."""
    return numbers(table[name].cast(pa.int64()).fill_null(0))


def flags(table: pa.Table, name: str) -> Mask:
    return numbers(table[name].fill_null(False))


@dataclass(frozen=True)
class Names:
    """A text for each row. `texts` may hold duplicates, and entries that no row uses."""

    texts: pa.Array
    codes: Ints

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Self:
        """Null counts as the empty text."""
        encoded = whole(column if pa.types.is_dictionary(column.type) else _encode(column))
        texts = _bounded(encoded.dictionary.cast(pa.string()).fill_null(""))
        codes = numbers(encoded.indices.cast(pa.int64()).fill_null(len(texts)))
        return cls(pa.concat_arrays([texts, pa.array([""])]), codes)

    @classmethod
    def same(cls, text: str, rows: int) -> Self:
        return cls(pa.array([text]), np.broadcast_to(np.int64(0), rows))

    def __getitem__(self, rows: Ints | slice) -> "Names":
        return Names(self.texts, self.codes[rows])

    def are(self, text: str) -> Mask:
        matches: Mask = numbers(pc.equal(self.texts, text))[self.codes]
        return matches

    def places(self, choices: list[str]) -> Ints:
        """The index of each row's text in `choices`, or of the last choice if it is not there."""
        places = pc.index_in(self.texts, pa.array(choices)).fill_null(len(choices) - 1)
        found: Ints = numbers(places)[self.codes]
        return found

    def replaced(self, where: Mask, other: "Names") -> "Names":
        codes = np.where(where, other.codes + len(self.texts), self.codes)
        return Names(pa.concat_arrays([self.texts, other.texts]), codes)

    def trimmed(self) -> "Names":
        """Without the unused entries."""
        is_used = np.bincount(self.codes, minlength=len(self.texts)) > 0
        if is_used.all():
            return self
        return Names(self.texts.filter(is_used), (np.cumsum(is_used) - 1)[self.codes])


def parties(table: pa.Table, client_id: str, connection: str) -> Names:
    """The client id, or the connection where that is unknown."""
    ids = Names.of(table[client_id])
    is_unknown = ids.are("")
    return ids.replaced(is_unknown, Names.of(table[connection])) if is_unknown.any() else ids


def _encode(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).dictionary_encode()


def _bounded(texts: pa.Array) -> pa.Array:
    is_long = pc.greater(pc.binary_length(texts), LONGEST_TEXT)
    if not is_long.true_count:
        return texts
    short = [shortened(text) for text in texts.filter(is_long).to_pylist()]
    return pc.replace_with_mask(texts, is_long, pa.array(short))
