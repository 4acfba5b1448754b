"""What the reports say of MQTT."""

from tbus.conformance.engine.specification import Specification
from tbus.spec.protocols.mqtt.rules import RULES, UNTESTED
from tbus.spec.rules import Level

MQTT = Specification(
    name="MQTT",
    command="tbus-conform --protocol mqtt",
    rules=RULES,
    untested=UNTESTED,
    meanings={Level.MUST: "A normative statement of MQTT 3.1.1, in our words. A breach fails."},
    source="The rules restate the normative statements of “MQTT Version 3.1.1 Plus Errata 01”, "
    "OASIS, 2015, under their own ids.",
)
