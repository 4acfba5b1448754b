"""tbus-conform --explain: a rule's page, for a terminal."""

import shutil
from collections.abc import Iterator

from tbus.common.errors import CannotDo
from tbus.common.textfile import nearest
from tbus.spec import Rule
from tbus.spec.protocols.tbus.extensions import all_rules
from tbus.spec.rules import INFERRED_MARK, MEANINGS

from ..engine.case import Case
from ..suites.tbus.extensions import extension_cases
from . import wording
from .failure_text import wrapped

_LABEL_WIDTH = 8


def cases_of(rule: Rule) -> dict[str, list[Case]]:
    """By id, with the rows of a table under the id that they share."""
    if rule.role == "client":
        from ..suites.tbus.client.cases import CASES
    else:
        from ..suites.tbus.broker import CASES
    families: dict[str, list[Case]] = {}
    for case in extension_cases() if rule.extension else CASES:
        if case.rule is rule:
            families.setdefault(case.id.partition(".")[0], []).append(case)
    return families


def explanation(name: str) -> Iterator[str]:
    """`name` is a rule's id, or a case's."""
    wanted = name.strip().partition("/")[0].upper()
    if wanted not in all_rules():
        raise CannotDo(f"there is no rule {name!r}; the nearest is {nearest(wanted, all_rules())}")
    rule, width = all_rules()[wanted], min(shutil.get_terminal_size().columns, 100)
    facts = {"Rule": rule.text, "Why": rule.why, rule.level: MEANINGS[rule.level]}
    if rule.has_inferred_part:
        facts[INFERRED_MARK] = "Inferred from the publication, or a tolerance of ours."
    yield f"{rule.id}  {wording.plain(rule.title)}"
    for label, text in facts.items():
        for row in wrapped(label.ljust(_LABEL_WIDTH), wording.plain(text), width):
            yield row.label + row.text
    yield "Page".ljust(_LABEL_WIDTH) + wording.page(rule)
    yield "Cases"
    for case_id, cases in cases_of(rule).items():
        yield f"  {case_id}" + (f" ({len(cases)} forms)" if len(cases) > 1 else "")
        for row in wrapped(" " * _LABEL_WIDTH, wording.plain(cases[0].title), width):
            yield row.label + row.text
