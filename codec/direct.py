"""Direct's message classes and its codec, rendered from the schema at import.

`direct.pyi` lists what is here, and `compiler.module_source` gives the source.
"""

from tbus.spec.protocols.direct.protocol import default as _direct

from . import compiler as _compiler
from . import loading as _loading

_loading.run(_compiler.module_source(_direct()), globals())
