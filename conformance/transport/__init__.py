"""Sockets, TLS, child processes and traces. Nothing here knows a protocol."""
