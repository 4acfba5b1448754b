from construct import Flag, Struct

from tbus.extend import U32, Body, Code, Header, Overlay, Property, String

TraceId = Property(0x40, "TraceId", String, "Names the piece of work that this belongs to.")

TALLY = "TALLY" / Struct(Header(7), Body("traced" / U32 * "Messages with a TraceId so far."))

OVERLAY = Overlay(
    properties={"PUBLISH": [TraceId]},
    flags={"PUBLISH": {3: "sampled" / Flag * "Keep a record of this one."}},
    codes={"DisconnectReason": [Code(200, "BadTraceId", "A TraceId was too long.")]},
    packets=[TALLY * "Asks for the count of traced messages, or gives it."],
)
