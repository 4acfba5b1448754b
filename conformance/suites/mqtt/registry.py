"""The `case` decorator for MQTT's rules, and the basic features that cases depend on."""

from enum import IntEnum, auto
from functools import partial

from tbus.conformance.engine.case import Registry, Stage
from tbus.spec.protocols.mqtt.rules import RULES

REGISTRY = Registry(RULES)
case = REGISTRY.case
# For a case that breaks the protocol on purpose.
hostile = partial(case, stage=Stage.HOSTILE, clients=2)


class Feature(IntEnum):
    """Something basic that many cases depend on. Each may depend on those before it."""

    CONNECT = auto()
    PING = auto()
    SUBSCRIBE = auto()
    QOS_1 = auto()
    DELIVERY = auto()
    QOS_2 = auto()
    WILDCARD = auto()
    UNSUBSCRIBE = auto()
    RETAIN = auto()
    SESSION = auto()
    WAITING_MESSAGES = auto()
    RESENDING = auto()
    WILL = auto()
