"""A protocol in the form that executors get: its model, and the source of its codec."""

import sys
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from tbus.spec.schema.model import Schema

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol


@dataclass(frozen=True)
class WireFormat:
    """It can be pickled, and needs no Construct. Caches know it by its `source`."""

    source: str = field(repr=False)
    title: str = field(compare=False)
    schema: Schema = field(compare=False, repr=False)
    has_short_frame: bool = field(compare=False)  # one byte, then a varint with the size

    @classmethod
    def of(cls, protocol: "Protocol") -> Self:
        from tbus.codec.compiler import module_source, scan  # only the driver can import these

        source = module_source(replace(protocol, base=None))
        schema = protocol.schema
        return cls(source, protocol.title, schema, scan.short_frame(schema) is not None)

    @property
    def codec(self) -> Any:
        return _module(self.source).CODEC

    @property
    def module(self) -> ModuleType:
        return _module(self.source)


@cache
def _module(source: str) -> ModuleType:
    module = ModuleType(f"tbus.codec.analysis_{len(sys.modules)}")
    module.__package__ = "tbus.codec"
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, module.__name__, "exec"), vars(module))
    return module
