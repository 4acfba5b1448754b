"""A token in CONNECT, and a code for each refusal."""

from construct import Flag

from tbus.spec.protocols.tbus.fields import If, String
from tbus.spec.protocols.tbus.overlay import Overlay
from tbus.spec.protocols.tbus.packets import flags
from tbus.spec.schema.model import Code

from . import BAD_TOKEN, NOT_AUTHORIZED

_NOT_AUTHORIZED = Code(NOT_AUTHORIZED, "NotAuthorized", "The identity has no right to that.")

# fmt: off
OVERLAY = Overlay(
    flags={"CONNECT": {2: "has_token" / Flag * "A token follows the client id."}},
    fields={"CONNECT": ["token" / If(flags.has_token, String) * "A JWT that names the sender."]},
    codes={
        "ConnackReason": [
            Code(BAD_TOKEN, "BadToken",
                 "The token is missing, forged, expired or for someone else."),
            _NOT_AUTHORIZED,
        ],
        "SubackReason": [_NOT_AUTHORIZED],
        "DisconnectReason": [_NOT_AUTHORIZED],
    },
)
# fmt: on
