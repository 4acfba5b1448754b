"""States in which a request has failed, and room to say why."""

from tbus.spec.protocols.tbus.overlay import Overlay
from tbus.spec.protocols.tbus.packets import ReasonString
from tbus.spec.schema.model import Code

OVERLAY = Overlay(
    properties={"REQACK": [ReasonString]},
    codes={
        "RequestState": [
            Code(128, "HandlerFailed", "The responder tried, and could not make a response."),
            Code(129, "ResponderGone", "Everyone who had the request has disconnected."),
            Code(130, "NoResponder", "No subscriber can take the request, and it is not stored."),
        ]
    },
)
