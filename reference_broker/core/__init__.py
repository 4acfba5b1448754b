"""The broker without I/O. It needs only the standard library and the `wire` module above it."""

from .broker import Broker
from .connection import Connection, Transport
from .log import Level, Log
from .settings import Settings

__all__ = ["Broker", "Connection", "Level", "Log", "Settings", "Transport"]
