"""--explain: a rule's page, for a terminal."""

import shutil
from collections.abc import Callable, Iterator

from tbus.common.errors import CannotDo
from tbus.common.textfile import nearest
from tbus.spec.rules import INFERRED_MARK

from ..engine.specification import Specification
from ..engine.suite import Suite
from . import wording
from .failure_text import wrapped

_LABEL_WIDTH = 8


def explanation(
    name: str, specification: Specification, suite_for: Callable[[str], Suite]
) -> Iterator[str]:
    """`name` is a rule's id, or a case's. `suite_for` gives the suite for a role."""
    rules = specification.rules
    wanted = name.strip().partition("/")[0].upper()
    width = min(shutil.get_terminal_size().columns, 100)
    if why := specification.untested.get(wanted):
        yield f"{wanted}  Not tested"
        yield from (row.label + row.text for row in wrapped("Why".ljust(_LABEL_WIDTH), why, width))
        return
    if wanted not in rules:
        raise CannotDo(f"there is no rule {name!r}; the nearest is {nearest(wanted, rules)}")
    rule = rules[wanted]
    facts = {"Rule": rule.text, "Why": rule.why, rule.level: specification.meanings[rule.level]}
    if rule.has_inferred_part:
        facts[INFERRED_MARK] = "Inferred from the publication, or a tolerance of ours."
    yield f"{rule.id}  {wording.plain(rule.title)}"
    for label, text in facts.items():
        for row in wrapped(label.ljust(_LABEL_WIDTH), wording.plain(text), width):
            yield row.label + row.text
    yield "Page".ljust(_LABEL_WIDTH) + wording.page(rule)
    yield "Cases"
    for case_id, cases in suite_for(rule.role).cases_of(rule).items():
        yield f"  {case_id}" + (f" ({len(cases)} forms)" if len(cases) > 1 else "")
        for row in wrapped(" " * _LABEL_WIDTH, wording.plain(cases[0].title), width):
            yield row.label + row.text
