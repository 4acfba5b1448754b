"""Direct's rules, the `case` decorator for them, and the basic features that cases depend on."""

from enum import IntEnum, auto
from functools import partial

from tbus.conformance.engine.case import Registry, Stage
from tbus.conformance.engine.specification import Specification
from tbus.spec.protocols.direct.rules import RULES
from tbus.spec.rules import INFERRED_MARK

DIRECT = Specification(
    name="Direct",
    command="tbus-conform --protocol direct",
    rules=RULES,
    client_role="node",
    marks={
        INFERRED_MARK: "marks what is inferred from the publication, or is our choice; "
        "--published-only makes a failure of it a warning."
    },
    source="§ points into the publication: the design of Testos Bus, Testos project, "
    "Brno University of Technology, 2019.",
)
REGISTRY = Registry(RULES)
case = partial(REGISTRY.case, clients=4)
# For a case that breaks the protocol on purpose.
hostile = partial(case, stage=Stage.HOSTILE, inferred=True)


class Feature(IntEnum):
    """Something basic that many cases depend on. Each may depend on those before it."""

    HELLO = auto()
    # Of a directory
    SUBSCRIBE = auto()
    LOOKUP = auto()
    UNSUBSCRIBE = auto()
    LEAVING = auto()
    UPDATES = auto()
    EXACT_LOOKUP = auto()
    HOLDING = auto()
    RELAY = auto()
    # Of a node
    RECEIVING = auto()
    ANSWERING = auto()
    SIGNALLING = auto()
    REQUESTING = auto()
