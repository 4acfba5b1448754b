"""How a client asks a broker which extensions it has."""

CAPABILITIES_TOPIC = "$SYS/capabilities"
CAPABILITIES_FORMAT_VERSION = 1
