"""The choices that the publication leaves open and two implementations must share."""

from dataclasses import dataclass
from typing import Literal

from tbus.common.errors import CannotDo


class DialectError(CannotDo, ValueError):
    """A dialect that cannot be read or used. The message is one sentence for the user."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One value for each key of a dialect file. `Dialect()` is the default dialect."""

    byte_order: Literal["big", "little"] = "big"
    varint_order: Literal["low-first", "high-first"] = "low-first"
    connect_properties: bool = False
    subscribe_properties: bool = False
    destination_separator: str = "/"
    # (property name, id) for each id that is not the schema's.
    property_ids: tuple[tuple[str, int], ...] = ()

    def property_id(self, name: str, default: int) -> int:
        return dict(self.property_ids).get(name, default)
