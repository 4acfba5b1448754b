"""The Wireshark dissector for TBus: the generic one, links between requests and responses, and
the payloads that service files declare."""

import re
from pathlib import Path

from tbus.generators.dissectors import wireshark
from tbus.generators.dissectors.nested import lines
from tbus.generators.dissectors.wireshark.lua import Source, array, index, mapping, quoted, table
from tbus.generators.rendering import sources
from tbus.spec.protocols.tbus import constants
from tbus.spec.protocols.tbus.constants import LEVEL_SEPARATOR, WILDCARD
from tbus.spec.protocols.tbus.protocol import TBus
from tbus.spec.protocols.tbus.services import Endpoint
from tbus.spec.schema.model import Type


def render(protocol: TBus) -> dict[str, str]:
    payloads: dict[str, Type] = {}
    topics, filters = {}, []
    for file in protocol.service_files:
        for each in file.endpoints:
            name = f"{file.name}.{each.name}"
            names = {"payload": f"{name}.request" if each.response else name}
            payloads[names["payload"]] = each.payload.type
            if each.response:
                names["response"] = f"{name}.response"
                payloads[names["response"]] = each.response.type
            nodes = {role: Source(index("PAYLOADS", key)) for role, key in names.items()}
            if each.parameters:
                filters.append(
                    table(prefix=each.prefix + LEVEL_SEPARATOR, rest=_rest(each), **nodes)
                )
            else:
                topics[each.topic] = table(**nodes)
    label = f"{_escaped(constants.LABEL_PREFIX)}{_ANY_LEVEL}{_escaped(LEVEL_SEPARATOR)}"
    declarations = {
        "LEVEL_SEPARATOR": quoted(LEVEL_SEPARATOR),
        "WATCHED_TOPIC": quoted(f"^{_escaped(constants.WATCH_PREFIX)}(.*)"),
        "LABELLED_TOPIC": quoted(f"^{label}(.*)"),
        "DECLARED_TOPICS": lines(mapping(topics)),
        "DECLARED_FILTERS": lines(array(filters)),
    }
    runtime = sources(Path(__file__).with_name("runtime"))
    tables = "".join(f"local {name} = {value}\n" for name, value in declarations.items())
    additions = wireshark.Additions(
        description="Testos Bus",
        lua="\n".join([tables, runtime["services.lua"], runtime["requests.lua"]]),
        field_names=("request_in", "response_in", "response_time"),
        payloads=payloads,
    )
    return wireshark.render(protocol, additions)


def _escaped(text: str) -> str:
    """For a Lua pattern."""
    return re.sub(r"[][^$()%.*+?-]", r"%\g<0>", text)


_ANY_LEVEL = f"[^{_escaped(LEVEL_SEPARATOR)}]*"


def _rest(endpoint: Endpoint) -> str:
    """A pattern for the values of its parameters."""
    last = "" if endpoint.topic.endswith(WILDCARD) else f"{_ANY_LEVEL}$"
    return "^" + (_ANY_LEVEL + _escaped(LEVEL_SEPARATOR)) * (len(endpoint.parameters) - 1) + last
