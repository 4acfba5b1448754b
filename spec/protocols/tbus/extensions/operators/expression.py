"""A checked operator filter: what it computes (OP-11, OP-12), from which topics (OP-2)."""

from dataclasses import dataclass, field

from . import NO_INPUT, syntax
from .syntax import (
    ALL_LEVELS,
    ONE_LEVEL,
    BadFilter,
    Comparison,
    Contains,
    Extraction,
    Field,
    Numeric,
    Statistic,
)

# What one operation hands to the next, in the words of a ReasonString.
_PAYLOAD = "a payload"
_TEXT = "text"
_FIELD = "a field"
_READING = "a number"
_SET = "a number for each topic"
_RESULT = "a finished statistic"

_MOST_SOURCES = 64


@dataclass
class Expression:
    """Every chain that passes the type check has these steps, in this order. Any may be absent."""

    block: str
    levels: list[str]
    extractor: str | None = None
    path: tuple[str, ...] = ()  # of a JSON field
    skips_other_payloads: bool = False  # those that are no number
    texts: list[bytes] = field(default_factory=list)
    reading_rules: list[Comparison] = field(default_factory=list)
    statistic: Statistic | None = None
    member_rules: list[Comparison] = field(default_factory=list)
    reduction: str | None = None  # a statistic of the set that a period gives
    result_rules: list[Comparison] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._is_open = self.levels[-1] == ALL_LEVELS
        fixed = self.levels[:-1] if self._is_open else self.levels
        self._choices = [None if each == ONE_LEVEL else set(each.split(";")) for each in fixed]

    def matches(self, levels: list[str]) -> bool:
        """Whether the topic with these levels is an input."""
        extra = len(levels) - len(self._choices)
        if extra < 0 or (extra and not self._is_open):
            return False
        if self.levels[0] in (ONE_LEVEL, ALL_LEVELS) and levels[0].startswith("$"):
            return False
        for choices, level in zip(self._choices, levels, strict=False):
            if choices is not None and level not in choices:
                return False
        return True

    def sources(self) -> list[str]:
        """Plain filters that between them match every input, and perhaps more."""
        paths: list[tuple[str, ...]] = [()]
        for depth, level in enumerate(self.levels):
            choices = sorted(set(level.split(";")))
            # A bare wildcard would miss `$` topics, so a list in the first level is never widened.
            is_too_many = depth > 0 and len(paths) * len(choices) > _MOST_SOURCES
            if level in (ONE_LEVEL, ALL_LEVELS) or is_too_many:
                return ["/".join((*path, ALL_LEVELS)) for path in paths]
            paths = [(*path, choice) for path in paths for choice in choices]
        return ["/".join(path) for path in paths]


def parse(topic_filter: str) -> Expression:
    """Raises BadFilter."""
    pieces, levels = syntax.split(topic_filter)
    for first in levels[0].split(";"):
        if first in NO_INPUT or syntax.is_operator_filter(first):
            raise BadFilter(f"{first[:40]} is no input for operators")
    expression = Expression(topic_filter.partition("/")[0], levels)
    given = _PAYLOAD
    for piece in pieces:
        gives = _append(expression, syntax.read_operation(piece), given)
        if gives is None:
            name = piece.partition(";")[0]
            raise BadFilter(f"${name} cannot take {given}, which the operator to its right gives")
        given = gives
    return expression


def _append(expression: Expression, operation: syntax.Operation, given: str) -> str | None:
    """What the operation gives, or None if it cannot take what it is given."""
    match operation:
        case Extraction(name) if given == _PAYLOAD:
            expression.extractor = name
            return _READING
        case Contains(text) if given in (_PAYLOAD, _TEXT):
            expression.texts.append(text.encode())
            return _TEXT
        case Field(path) if given == _PAYLOAD:
            expression.path = path
            return _FIELD
        case Numeric() if given in (_PAYLOAD, _FIELD):
            expression.skips_other_payloads = True
            return _READING
        case Comparison() if given in (_PAYLOAD, _FIELD, _READING):
            expression.reading_rules.append(operation)
            return _READING
        case Comparison() if given in (_SET, _RESULT):
            rules = expression.member_rules if given == _SET else expression.result_rules
            rules.append(operation)
            return given
        case Statistic(name, "") if given == _SET:
            expression.reduction = name
            return _RESULT
        case Statistic(name, span) if given in (_PAYLOAD, _FIELD, _READING) or (
            given == _TEXT and span and name == "COUNT"
        ):
            expression.statistic = operation
            return _SET if span in syntax.PERIODS else _RESULT
    return None
