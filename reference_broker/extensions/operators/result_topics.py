"""The topic of a result (OP-13)."""

from collections.abc import Collection

from tbus.spec.protocols.tbus.extensions.operators.expression import Expression
from tbus.spec.protocols.tbus.extensions.operators.syntax import ALL_LEVELS, ANY, ONE_LEVEL

_LONGEST_WITH_PARTICIPANTS = 16 * 1024  # bytes
_MAX_PARTICIPANTS = 1024  # listing them takes time whenever one comes or goes


class ResultTopics:
    def __init__(self, expression: Expression, *, lists_participants: bool) -> None:
        self._expression = expression
        levels = [ANY if each in (ONE_LEVEL, ALL_LEVELS) else each for each in expression.levels]
        self._with_keyword = "/".join((expression.block, *levels))
        self.lists = lists_participants and levels != expression.levels
        self._latest: tuple[int | None, str] = None, ""

    def topic(self, participants: Collection[str], revision: int | None = None) -> str:
        """With the same `revision` as last time, the participants are the same."""
        if not (self.lists and 0 < len(participants) <= _MAX_PARTICIPANTS):
            return self._with_keyword
        if revision is None or revision != self._latest[0]:
            listed = self._listing([each.split("/") for each in participants])
            fits = len(listed.encode()) <= _LONGEST_WITH_PARTICIPANTS
            self._latest = revision, listed if fits else self._with_keyword
        return self._latest[1]

    def _listing(self, topics: list[list[str]]) -> str:
        levels = [self._expression.block]
        for depth, level in enumerate(self._expression.levels):
            if level in (ONE_LEVEL, ALL_LEVELS):
                end = depth + 1 if level == ONE_LEVEL else None
                level = ";".join(sorted({"/".join(each[depth:end]) for each in topics}))
            levels.append(level)
        return "/".join(levels)
