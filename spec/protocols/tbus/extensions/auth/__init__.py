"""The constants of this extension."""

BAD_TOKEN = 134  # in CONNACK
NOT_AUTHORIZED = 135  # in CONNACK, SUBACK and DISCONNECT

IDENTITY_CLAIM = "sub"
EXPIRY_CLAIM = "exp"
OPEN_FILTERS = frozenset({"$SYS/errors"})  # AUTH-10
OPEN_ID_PREFIX = "shell-"  # AUTH-11: the shell client adds random digits to it
GROUP_PREFIX = "$share/"  # AUTH-12
CLOCK_SKEW_SECONDS = 60  # AUTH-1: by which `nbf` may lie ahead

# The rights that the conformance cases take the restricted identity to have, and no others.
RESTRICTED_BOTH = "tbus-conform/both"
RESTRICTED_PUBLISH = "tbus-conform/publish"
RESTRICTED_SUBSCRIBE = "tbus-conform/subscribe"
RESTRICTED_ANSWER = f"{RESTRICTED_SUBSCRIBE}/answer"
