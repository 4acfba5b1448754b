"""Routes CloudEvents between TBus and other systems."""
