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
    from .. import render, wire  # importing `wire` renders it, which `--help` must not wait for

    if on_the_wire := tuple(name for name in extensions if load(name).overlay):
        from .layered import layered

        if on_the_wire != extensions:
            return codec_for(dialect, on_the_wire)
        return layered(codec_for(dialect), dialect or Dialect(), extensions)
    if dialect is None or dialect == Dialect():
        return wire.CODEC
    namespace = dict(vars(wire))
    render.run_codec(dialect, namespace)
    codec: Codec = namespace["CODEC"]
    return codec
