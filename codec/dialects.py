"""One codec a dialect, all on the packet classes of `wire`."""

from functools import cache
from typing import TYPE_CHECKING

from tbus.spec import Dialect

if TYPE_CHECKING:
    from .wire import Codec


@cache
def codec_for(dialect: Dialect | None = None) -> "Codec":
    """The codec of a dialect, or of the default one."""
    from . import render, wire  # importing `wire` renders it, which `--help` must not wait for

    if dialect is None or dialect == Dialect():
        return wire.CODEC
    namespace = dict(vars(wire))
    render.run_codec(dialect, namespace)
    codec: Codec = namespace["CODEC"]
    return codec
