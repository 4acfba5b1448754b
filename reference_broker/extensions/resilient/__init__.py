"""ReTCP: TBus connections in sessions that outlive their links, and the broker itself."""
