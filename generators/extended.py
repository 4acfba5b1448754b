"""What the clients take from the specification of the extensions that they support."""

from tbus.spec.model import Model, snake_case
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.operators import NO_RESULT_PREFIX, RESUME_PREFIX
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX
from tbus.spec.walker import model_for


def with_overlays(model: Model) -> Model:
    return model_for(model.dialect, ("auth", "errors"))


def constants(model: Model) -> dict[str, str | int]:
    """Topics and prefixes, and the codes that the overlays add: `CONNACK_BAD_TOKEN` and so on."""
    plain = {table.name: table.codes for table in model_for(model.dialect).code_tables}
    codes = {
        snake_case(table.name.removesuffix("Reason") + code.name).upper(): code.value
        for table in with_overlays(model).code_tables
        for code in table.codes
        if code not in plain.get(table.name, ())
    }
    return {
        "CAPABILITIES_TOPIC": CAPABILITIES_TOPIC,
        "ERRORS_TOPIC": ERRORS_TOPIC,
        "NO_RESULT_PREFIX": NO_RESULT_PREFIX,
        "RESUME_PREFIX": RESUME_PREFIX,
        "SHARE_PREFIX": SHARE_PREFIX,
        **codes,
    }
