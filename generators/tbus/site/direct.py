"""The part of the site that specifies Direct."""

import re
from typing import Any

from tbus.conformance.suites.direct.directory_suite import DIRECTORY_SUITE
from tbus.conformance.suites.direct.node_suite import NODE_SUITE
from tbus.generators.site.pages import packet_page, packet_path
from tbus.generators.vectors import FILE_NAME, json_lines, vectors
from tbus.spec.protocols.direct.protocol import default
from tbus.spec.protocols.direct.rules import CHOICES, RULES

FOLDER = "spec/direct"
MESSAGES_PAGE = f"{FOLDER}/messages/index.md"


def template_values() -> dict[str, Any]:
    suites = {each.role: each for each in (DIRECTORY_SUITE, NODE_SUITE)}
    return {
        "protocol": default(),
        "rules": [*RULES.values()],
        "choices": CHOICES,
        "cases_of": lambda rule: suites[rule.role].cases_of(rule),
    }


def message_paths() -> list[str]:
    return [packet_path(each, f"{FOLDER}/messages") for each in default().schema.messages]


def pages() -> dict[str, str]:
    """Those that have no template of their own."""
    protocol = default()
    found = {f"{FOLDER}/{FILE_NAME}": json_lines(vectors(protocol))}
    for path, message in zip(message_paths(), protocol.schema.messages, strict=True):
        named = (it for it in RULES.values() if re.search(rf"\b{message.name}\b", it.text))
        rules = "".join(f"- {each.id} {each.title}\n" for each in named)
        found[path] = f"{packet_page(protocol, message, noun='message')}\n## Rules\n\n{rules}"
    return found
