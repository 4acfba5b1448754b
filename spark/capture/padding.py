"""Ethernet padding behind a short segment whose IP header gives no length."""

from collections.abc import Iterator

import numpy as np

from ..common.arrays import Ints
from ..common.segments import ACK, FIN, SYN

_WITNESSES = 16  # later segments of the flow


def unpadded_lengths(headers: Ints, keys: Ints, rows: Ints, payloads: list[bytes]) -> list[int]:
    """Zeros at the end are padding, but for those that the flow's next numbers account for."""
    order = np.argsort(keys >> np.uint64(1), kind="stable")
    places = np.argsort(order)

    def later_numbers(row: int) -> Iterator[int]:
        later = order[places[row] + 1 :][:_WITNESSES]
        yield from headers["seq"][later[keys[later] == keys[row]]].tolist()
        replies = headers[later[keys[later] ^ keys[row] == 1]]
        yield from reversed(replies["ack"][replies["flags"] & ACK != 0].tolist())

    lengths = []
    for row, payload in zip(rows.tolist(), payloads, strict=True):
        start = int(headers["seq"][row]) + bool(headers["flags"][row] & (SYN | FIN))
        least = len(payload.rstrip(b"\0"))
        sizes = ((number - start) % (1 << 32) for number in later_numbers(row))
        lengths.append(next((size for size in sizes if least <= size <= len(payload)), least))
    return lengths
