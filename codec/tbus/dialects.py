"""One codec a dialect, all on the packet classes of `wire`."""

from functools import cache
from typing import TYPE_CHECKING

from tbus.spec import Dialect
from tbus.spec.protocols.tbus.extensions import load

if TYPE_CHECKING:
    from ..wire import Codec


@cache
def codec_for(dialect: Dialect | None = None, extensions: tuple[str, ...] = ()) -> "Codec":
    """The codec of a dialect, or of the default one; with what `extensions` add to packets."""
    # These load Construct and render `wire`, which `--help` must not wait for.
    from tbus.spec.protocols.tbus.protocol import tbus

    from .. import compiler, loading, wire
    from .layered import layered

    if on_the_wire := tuple(name for name in extensions if load(name).overlay):
        if on_the_wire != extensions:
            return codec_for(dialect, on_the_wire)
        return layered(codec_for(dialect), loading.load(tbus(dialect, extensions)))
    if dialect is None or dialect == Dialect():
        return wire.CODEC
    namespace = dict(vars(wire))
    loading.run(compiler.codec_source(tbus(dialect)), namespace)
    codec: Codec = namespace["CODEC"]
    return codec
