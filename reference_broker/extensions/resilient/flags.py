"""The flags of the resilient extension."""

from tbus.spec.protocols.retcp.constants import DEFAULT_PORT, MAX_VALIDITY_SECONDS

from ...core.limits import KIB
from ...options import SIZE, Flag

# fmt: off
FLAGS = (
    Flag("retcp_port", int, "N", "The port for sessions; 0 picks one, and logs it.",
         DEFAULT_PORT, 0, 0xFFFF),
    Flag("retcp_store", str, "FILE", "Keep sessions here, or with :memory: nowhere. By default, in"
         " the user's state folder."),
    Flag("retcp_max_sessions", int, "N", "The most sessions, with a link or without.", 1024, 1),
    Flag("retcp_max_validity", int, "SECONDS", "The longest that a session outlives its link.",
         MAX_VALIDITY_SECONDS, 1, 0xFFFF_FFFF),
    Flag("retcp_max_backlog", str, SIZE, "When so much waits for one session, its publishers"
         " are paused.", "256M", 64 * KIB),
    Flag("retcp_max_stall", int, "SECONDS", "A full session that takes nothing for so long is"
         " ended.", 60),
)
# fmt: on
