"""One codec a dialect, all on the packet classes of `wire`."""

from functools import cache

from tbus.spec import Dialect

from . import render, wire


@cache
def codec_for(dialect: Dialect | None = None) -> wire.Codec:
    """The codec of a dialect, or of the default one."""
    if dialect is None or dialect == Dialect():
        return wire.CODEC
    namespace = dict(vars(wire))
    render.run_codec(dialect, namespace)
    codec: wire.Codec = namespace["CODEC"]
    return codec
