"""All that a vendor's extension imports from the toolkit. These names are stable.

They are loaded on first use, so an overlay does not wait for the broker or the conformance suite.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    **dict.fromkeys(("CannotStart", "Extension", "Option", "Refusal", "extended_wire"), ".broker"),
    **dict.fromkeys(("Breach", "Bus", "Rig", "Skip", "case", "client_steps"), ".cases"),
    **dict.fromkeys(("Overlay", "Code", "Header", "Body", "flags", "If"), ".overlay"),
    **dict.fromkeys(("Property", "Properties", "Required"), ".overlay"),
    **dict.fromkeys(("U8", "U16", "U32", "VarInt", "String"), ".overlay"),
}

if TYPE_CHECKING:
    from .broker import *  # noqa: F403
    from .cases import *  # noqa: F403
    from .overlay import *  # noqa: F403
else:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
