"""ReTCP: sessions under TBus that outlive connections and processes."""

PROTOCOL_NAME = "ReTCP"
DEFAULT_PORT = 5045
URL_SCHEME = "retcp"
REFUSED_TOPIC = "$SYS/refused"  # RETCP-19

MIN_PEER_NAME_BYTES = 16  # RETCP-2
MAX_PEER_NAME_BYTES = 255  # RETCP-2
DEFAULT_VALIDITY_SECONDS = 3600  # what our clients ask for
MAX_VALIDITY_SECONDS = 86400  # the most that the reference broker grants
VALIDITY_GRACE_SECONDS = 1  # RETCP-6

SEQUENCE_MODULUS = 1 << 16  # RETCP-12
MAX_WINDOW = SEQUENCE_MODULUS // 4  # RETCP-2
DEFAULT_WINDOW = 256  # what our clients and the reference broker offer
GUARANTEED_EARLY_BYTES = 64 << 10  # RETCP-11

# RETCP-14, from appendix A of the publication.
INITIAL_RTO_SECONDS = 3.0
MIN_RTO_SECONDS = 1.0
MAX_RTO_SECONDS = 60.0
CLOCK_GRANULARITY_SECONDS = 0.01
RTO_ALPHA = 1 / 8
RTO_BETA = 1 / 4
RTO_K = 4
MAX_RETRANSMISSIONS = 10
