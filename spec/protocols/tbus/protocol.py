"""TBus, in one dialect and with some extensions, as a `Protocol`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbus.spec.protocol import Protocol, constants_of

from . import constants, fields
from .dialect import Dialect, DialectError
from .extensions import Choice, Extension, chosen, load, vendors
from .lifecycles import LIFECYCLES
from .overlay import extended
from .packets import INLINE, PACKETS

if TYPE_CHECKING:
    from .services import ServiceFile


@dataclass(frozen=True, eq=False, kw_only=True)
class TBus(Protocol):
    dialect: Dialect
    extensions: tuple[str, ...]  # their references
    service_files: tuple["ServiceFile", ...] = ()  # an application's topics, for the generators

    @property
    def vendors(self) -> tuple[Extension, ...]:
        """Its extensions that are not built in."""
        return vendors(self.extensions)

    @cached_property
    def plain(self) -> "TBus":
        """Without its extensions."""
        if isinstance(self.base, TBus):
            return self.base.plain
        return replace(self, extensions=()) if self.extensions else self

    @cached_property
    def carriers(self) -> tuple[Protocol, ...]:
        """The protocols in which its extensions carry it."""
        return tuple(filter(None, (load(name).carrier(self) for name in self.extensions)))

    @cached_property
    def examples(self) -> dict[str, Any]:
        found = dict(super().examples)
        for vendor in self.vendors:
            for name, more in vendor.toml("examples.toml").items():
                known = found.get(name, {})
                listed = [*known.get("examples", ()), *more.get("examples", ())]
                found[name] = {**more, **known, "examples": listed}
        return found

    def with_extensions(self, names: Iterable[str]) -> "TBus":
        """This very protocol, even if its packets were changed, with these extensions as well."""
        added = sorted(set(names) - set(self.extensions))
        overlays = [overlay for name in added if (overlay := load(name).overlay)]
        return replace(
            self,
            packets=extended(self.packets, overlays),
            base=self.base or (self if overlays else None),
            extensions=tuple(sorted((*self.extensions, *added))),
        )


def tbus(dialect: Dialect | None = None, extensions: Iterable[Choice] = ()) -> TBus:
    """Equal arguments give the same object. Raises DialectError or ExtensionError."""
    return _tbus(dialect or Dialect(), chosen(extensions))


@cache
def _tbus(dialect: Dialect, extensions: tuple[str, ...]) -> TBus:
    if dialect.property_ids:
        _refuse_shared_ids(dialect, tbus(None, extensions))
    overlays = [overlay for name in extensions if (overlay := load(name).overlay)]
    return TBus(
        title="TBus",
        doc="A small publish/subscribe and request/response bus over TCP.",
        port=constants.DEFAULT_PORT,
        packets=extended(PACKETS, overlays),
        params={"dialect": dialect},
        inline=INLINE,
        types={"varint": fields.VarInt, "string": fields.String},
        options={"destination_separator": dialect.destination_separator},
        constants=constants_of(constants),
        lifecycles=LIFECYCLES,
        base=tbus(dialect) if overlays else None,
        folder=Path(__file__).parent,
        dialect=dialect,
        extensions=extensions,
    )


def _refuse_shared_ids(dialect: Dialect, default: TBus) -> None:
    titles = {entry.field.title: entry.id for entry in default.schema.entries}
    ids = {title: dialect.property_id(title, id_) for title, id_ in titles.items()}
    for one, other in pairwise(sorted(ids, key=ids.__getitem__)):
        if ids[one] == ids[other]:
            raise DialectError(f"{one} and {other} both have the id 0x{ids[one]:02X}")


def default() -> TBus:
    return tbus()
