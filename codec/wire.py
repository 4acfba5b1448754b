"""Packet classes, codes and the default dialect's codec, rendered from the schema at import.

`wire.pyi` lists what is here, and `render.wire_source` gives the source.
"""

from . import render as _render

_render.run_wire(globals())
