"""What every executor needs to know about one analysis."""

import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from tbus.spec.model import Model

from .arrays import Ints, Mask

if TYPE_CHECKING:
    from tbus.codec.wire import Codec

EARLIEST, LATEST = -(1 << 62), (1 << 63) - 1
LAST_FRAME_TIME = 1 << 62  # in 2116; any Timeout can be added to it


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: Model
    # Rendered on the driver, so that executors need neither Construct nor Jinja.
    wire_source: str
    unlisted_fields: frozenset[str] = frozenset()  # those of extensions, which may be secrets
    has_extensions: bool = False
    rule_texts: Mapping[str, str]  # executors get our code, but not `rules.toml`
    ports: frozenset[int]
    paths: tuple[str, ...]
    since: int = EARLIEST
    until: int = LATEST
    flow_buckets: int = 1
    request_buckets: int = 1
    batch_rows: int = 1 << 17
    batch_bytes: int = 32 << 20

    @property
    def codec(self) -> "Codec":
        return _codec(self.wire_source)

    def covers(self, times: Ints) -> Mask:
        inside: Mask = (times >= self.since) & (times < self.until)
        return inside


@cache
def _codec(source: str) -> "Codec":
    module = types.ModuleType(f"tbus.codec.wire_{len(sys.modules)}")
    module.__package__ = "tbus.codec"
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, module.__name__, "exec"), vars(module))
    codec: Codec = module.CODEC
    return codec
