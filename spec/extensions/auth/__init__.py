"""The constants of this extension."""

BAD_TOKEN = 134  # in CONNACK
NOT_AUTHORIZED = 135  # in CONNACK, SUBACK and DISCONNECT

IDENTITY_CLAIM = "sub"
EXPIRY_CLAIM = "exp"
OPEN_FILTERS = frozenset({"$SYS/errors"})  # AUTH-10

# The rights that the conformance cases take the restricted identity to have, and no others.
RESTRICTED_BOTH = "tbus-conform/both"
RESTRICTED_PUBLISH = "tbus-conform/publish"
RESTRICTED_SUBSCRIBE = "tbus-conform/subscribe"
