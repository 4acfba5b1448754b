"""The protocol that carries TBus's packets."""

from typing import TYPE_CHECKING

from tbus.spec.protocols.retcp import constants as constants

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol


def carrier(carried: "Protocol") -> "Protocol":
    from tbus.spec.protocols.retcp.protocol import retcp  # the constants need no Construct

    return retcp(carried)
