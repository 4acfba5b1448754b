"""The protocol that carries TBus's packets."""

from tbus.spec.protocols.retcp import constants
from tbus.spec.protocols.retcp.protocol import retcp as carrier

__all__ = ["carrier", "constants"]
