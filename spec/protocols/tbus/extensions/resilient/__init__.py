"""TBus over ReTCP."""
