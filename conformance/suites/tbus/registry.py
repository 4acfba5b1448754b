"""The `case` decorator for TBus's rules, and the basic features that cases depend on."""

from enum import IntEnum, auto

from tbus.conformance.engine.case import Registry
from tbus.spec.protocols.tbus.extensions import all_rules

KNOWN_RULES = dict(all_rules())  # a vendor's are added before its cases are loaded
REGISTRY = Registry(KNOWN_RULES)
case = REGISTRY.case


class Feature(IntEnum):
    """Something basic that many cases depend on. Each may depend on those before it."""

    CONNECT = auto()
    PING = auto()
    SUBSCRIBE = auto()
    JOINED_PACKETS = auto()
    DELIVERY = auto()
    WILDCARD = auto()
    PRIORITY = auto()
    LONG_LENGTHS = auto()
    REQUESTS = auto()
    RESPONSES = auto()
    CONTENT = auto()
    UNSUBSCRIBE = auto()
    BULK = auto()
    STORAGE = auto()
    STORED_REQUESTS = auto()
    STORED_RESPONSES = auto()
    CANCEL = auto()
    DEFAULT_MEMORY_LIMIT = auto()
    MEMORY_LIMIT = auto()
    NEIGHBOURS = auto()
    FORWARDING = auto()
    UNFINISHED_PACKETS = auto()
    STALLED_READERS = auto()
