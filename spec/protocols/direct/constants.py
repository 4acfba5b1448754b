"""Numbers and names that the rules of Direct fix."""

VERSION = 1
DEFAULT_PORT = 5055
URL_SCHEME = "direct"
ID_NAMESPACE = "org.testos.bus"  # DIR-7
FAREWELL = "closed in good order"  # the Message of an Error; see the choices

TICKS_PER_SECOND = 100  # every time on the wire is in centiseconds
MAX_TICKS = 0xFFFFFFFF

MAX_TOPIC_ELEMENTS = 64  # a trailing `*` counts
MAX_TOPIC_BYTES = 1024  # as written with dots
MAX_ELEMENT_BYTES = 255
GUARANTEED_BODY_BYTES = 1 << 20  # DIR-29, NODE-2
# The most that our directory and our node take.
MAX_BODY_BYTES = 16 << 20
MAX_CONTROL_BYTES = 256 << 10  # of a message without a body
MAX_MESSAGE_BYTES = MAX_BODY_BYTES + 2 * MAX_TOPIC_BYTES

REPLY_SECONDS = 2  # for an answer, an update or a close, where a rule gives no other deadline
PROBE_SECONDS = 1  # DIR-27
RELAY_SECONDS = 3  # DIR-28
UPDATE_SECONDS = 2  # DIR-23
RETURN_SECONDS = 5  # NODE-16
