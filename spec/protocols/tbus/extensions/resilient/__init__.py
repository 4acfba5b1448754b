"""TBus over ReTCP."""

CARRIER = "retcp"
