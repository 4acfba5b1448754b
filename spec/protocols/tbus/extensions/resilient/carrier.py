"""The protocol that carries TBus's packets."""

from tbus.spec.protocols.retcp import constants
from tbus.spec.protocols.retcp.packets import FRAMES

__all__ = ["FRAMES", "constants"]
