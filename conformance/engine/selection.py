"""Choosing cases by rule, group or id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.common.textfile import nearest, read_lines
from tbus.spec.protocols.tbus.extensions import all_rules

from ..suites.tbus.harness.describe import quote
from .case import Case


def names_of(case: Case) -> list[str]:
    """Its group, its rule, its id without the rows of its table, and so on up to its id."""
    pieces = case.id.split(".")
    ids = [".".join(pieces[:count]) for count in range(1, len(pieces) + 1)]
    return [case.rule.group, case.rule.id, *ids]


def role_of(name: str) -> str | None:
    """Whom the group, rule or case of this name is about."""
    head = name.strip().partition("/")[0].upper()
    return next((rule.role for rule in all_rules().values() if head in (rule.id, rule.group)), None)


def matching(cases: Sequence[Case], names: Iterable[str], where: str) -> dict[str, list[Case]]:
    """The cases that each name stands for. A name that stands for none is an error."""
    known: dict[str, list[Case]] = {}
    for case in cases:
        for name in names_of(case):
            known.setdefault(name.casefold(), []).append(case)
    found = {}
    for name in names:
        if name.casefold() not in known:
            role = role_of(name)
            if role and all(case.rule.role != role for case in cases):
                advice = "use --client 'CMD {host} {port}'" if role == "client" else "drop --client"
                raise CannotDo(f"{where}: {quote(name)} is about {role}s; {advice}")
            guess = nearest(name, (each for case in cases for each in names_of(case)))
            raise CannotDo(f"{where}: {quote(name)} selects no case; the nearest name is {guess}")
        found[name] = known[name.casefold()]
    return found


def chosen(cases: Sequence[Case], arguments: Iterable[str], flag: str) -> set[Case]:
    names = [name.strip() for argument in arguments for name in argument.split(",")]
    return {case for group in matching(cases, names, flag).values() for case in group}


def known_failures(cases: Sequence[Case], path: Path) -> dict[str, list[Case]]:
    """One name a line; `#` starts a comment."""
    try:
        lines = read_lines(path)
    except ValueError as error:
        raise CannotDo(str(error)) from None
    names = [name for line in lines for name in line.partition("#")[0].replace(",", " ").split()]
    return matching(cases, names, str(path))
