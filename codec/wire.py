"""TBus's packet classes, codes and the default dialect's codec, rendered from the schema at import.

`wire.pyi` lists what is here, and `compiler.module_source` gives the source.
"""

from tbus.spec.protocols.tbus.protocol import tbus as _tbus

from . import compiler as _compiler
from . import loading as _loading

_loading.run(_compiler.module_source(_tbus()), globals())
