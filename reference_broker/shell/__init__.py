"""The asyncio shell around the core: sockets, TLS, the clock, signals and the console."""
