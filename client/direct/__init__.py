"""A node of the peer-to-peer bus, the protocol Direct. What `__all__` names is stable."""

from .async_node import AsyncNode
from .body import BodyReader, BodyWriter
from .core.calls import Reply
from .core.errors import Ambiguous, NoReply, SubscriptionRefused, Undelivered
from .core.messages import Message, Subscription
from .core.routes import Target
from .threaded_node import Node

__all__ = [
    "Ambiguous",
    "AsyncNode",
    "BodyReader",
    "BodyWriter",
    "Message",
    "NoReply",
    "Node",
    "Reply",
    "Subscription",
    "SubscriptionRefused",
    "Target",
    "Undelivered",
]
