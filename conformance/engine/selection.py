"""Choosing cases by rule, group or id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.common.textfile import nearest, read_lines

from .case import Case
from .settings import Selection
from .suite import Suite


def select(
    suite: Suite,
    *,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    after: Sequence[str] = (),
    extensions: Sequence[str] = (),
    also: Sequence[str] = (),
) -> Selection:
    """The cases that the flags of these names ask for.

    `also` are extensions whose flag the settings repeat in every command.
    """
    usual = {case for case in suite.cases if case.rule.extension in (None, *extensions, *also)}
    wanted = chosen(suite, only, "--only") if only else usual
    skipped = chosen(suite, skip, "--skip")
    if wanted <= skipped:
        raise CannotDo("no case is selected: --skip leaves out every one")
    flags = {"--only": only, "--skip": skip, "--after": after, "--extension": extensions}
    return Selection(
        selected=[case for case in suite.cases if case in wanted],
        if_offered=[] if only else [case for case in suite.cases if case not in wanted],
        skipped=skipped,
        after=sorted(chosen(suite, after, "--after"), key=suite.cases.index),
        selection_flags=tuple(
            word for flag, ids in flags.items() for it in ids for word in (flag, it)
        ),
    )


def chosen(suite: Suite, arguments: Iterable[str], flag: str) -> set[Case]:
    names = [name.strip() for argument in arguments for name in argument.split(",")]
    return {case for group in _matching(suite, names, flag).values() for case in group}


def known_failures(suite: Suite, path: Path) -> dict[str, list[Case]]:
    """One name a line; `#` starts a comment."""
    try:
        lines = read_lines(path)
    except ValueError as error:
        raise CannotDo(str(error)) from None
    names = [name for line in lines for name in line.partition("#")[0].replace(",", " ").split()]
    return _matching(suite, names, str(path))


def _names_of(case: Case) -> list[str]:
    """Its group, its rule, its id without the rows of its table, and so on up to its id."""
    pieces = case.id.split(".")
    ids = [".".join(pieces[:count]) for count in range(1, len(pieces) + 1)]
    return [case.rule.group, case.rule.id, *ids]


def _matching(suite: Suite, names: Sequence[str], where: str) -> dict[str, list[Case]]:
    """The cases that each name stands for. A name that stands for none is an error."""
    known: dict[str, list[Case]] = {}
    for case in suite.cases if names else ():
        for name in _names_of(case):
            known.setdefault(name.casefold(), []).append(case)
    for name in names:
        if name.casefold() not in known:
            if why := suite.specification.untested.get(name.upper()):
                raise CannotDo(f"{where}: {quote(name)} has no case. {why}")
            role = suite.specification.role_of(name)
            if role and role != suite.role:
                is_client = role == suite.specification.client_role
                advice = "use --client 'CMD {host} {port}'" if is_client else "drop --client"
                plural = f"{role[:-1]}ies" if role.endswith("y") else f"{role}s"
                raise CannotDo(f"{where}: {quote(name)} is about {plural}; {advice}")
            guess = nearest(name, (each for case in suite.cases for each in _names_of(case)))
            raise CannotDo(f"{where}: {quote(name)} selects no case; the nearest name is {guess}")
    return {name: known[name.casefold()] for name in names}
