"""The pytest plug-in. Its names are loaded on first use, so that pytest starts no slower."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Broker", "Bus", "case"]

if TYPE_CHECKING:
    from .broker import Broker
    from .own_cases import Bus, case
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(
            import_module(".broker" if name == "Broker" else ".own_cases", __name__), name
        )
