"""Brokers with exactly one fault each. The larger rule groups take two modules."""

from . import (
    cancels,
    connection,
    eviction,
    framing,
    keep_alive,
    mesh,
    mesh_requests,
    messages,
    requests,
    storage,
    subscriptions,
)

__all__ = [
    "cancels",
    "connection",
    "eviction",
    "framing",
    "keep_alive",
    "mesh",
    "mesh_requests",
    "messages",
    "requests",
    "storage",
    "subscriptions",
]
