"""The grammar of operator filters. Clients copy this file: it needs only the standard library."""

import re
from dataclasses import dataclass
from decimal import Decimal
from urllib.parse import unquote

COMPARISONS = ("GT", "GTE", "LT", "LTE", "EQ", "NEQ")
CONTAINS = "CONTAINS"
FIELD = "FIELD"
NUMERIC = "NUMERIC"
STATISTICS = ("AVG", "SUM", "MIN", "MAX", "COUNT")
WINDOW = "TMP"
PERIODS = ("QUARTERHOURLY", "HOURLY", "DAILY")
EXTRACTORS = ("COUNTPEOPLE", "COUNTMALE", "COUNTFEMALE")
EXTRACT = "EXTRACT"  # `$EXTRACT;name`, for any other extractor

# A statistic's name begins with what it is taken over: nothing for last values.
_SPANS = {span + each: (span, each) for span in ("", WINDOW, *PERIODS) for each in STATISTICS}
NAMES = frozenset((*COMPARISONS, CONTAINS, FIELD, NUMERIC, *_SPANS, *EXTRACTORS, EXTRACT))

ONE_LEVEL = "+"
ALL_LEVELS = "#"
ANY = "$A"  # stands for a wildcard in a result's topic

LONGEST_NUMBER = 64  # characters
LARGEST_EXPONENT = 100
EXTRACTOR_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
# Digits in groups, as in 1,000 or 1.000,5 or 1 000. 1.000 is a number all the same, as in JSON.
_GROUPED = re.compile(
    r"[+-]?(?!0+[.,])[0-9]{1,3}(?:[.,'_ \xa0\u2009\u2019\u202f][0-9]{2,3})*"
    r"[.,'_ \xa0\u2009\u2019\u202f][0-9]{3}(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?"
)
_SPACES = " \t\r\n\xa0"
_WINDOW = re.compile(r"([0-9]{2}):([0-9]{2}):([0-9]{2})")


def is_operator_filter(topic_filter: str) -> bool:
    """Whether the first level names an operator (OP-1). The filter may still be a bad one."""
    if not topic_filter.startswith("$"):
        return False
    block = topic_filter.partition("/")[0]
    return any(piece.partition(";")[0] in NAMES for piece in block.split("$"))


def delivers(topic_filter: str, topic: str) -> bool:
    """Whether a message on `topic` can be a result of that subscription, however named (OP-13)."""
    if not is_operator_filter(topic_filter):
        return False
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == ALL_LEVELS and len(levels) >= len(wanted):
        wanted.pop()
        del levels[len(wanted) :]
    return len(wanted) == len(levels) and all(
        want in (level, ONE_LEVEL) for want, level in zip(wanted, levels, strict=True)
    )


class BadFilter(ValueError):
    """The message is the ReasonString of the SUBACK."""


class NoNumber(ValueError):
    """The message says what the text is instead."""


class UnclearNumber(NoNumber):
    """The text is meant as a number, but which one cannot be told, or it is out of range."""


@dataclass(frozen=True)
class Comparison:
    name: str
    bound: Decimal


@dataclass(frozen=True)
class Contains:
    text: str


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]  # keys of objects, and places in arrays


@dataclass(frozen=True)
class Numeric:
    pass


@dataclass(frozen=True)
class Extraction:
    name: str


@dataclass(frozen=True)
class Statistic:
    name: str  # one of STATISTICS
    span: str = ""  # WINDOW or one of PERIODS
    seconds: int = 0  # of a window


Operation = Comparison | Contains | Field | Numeric | Extraction | Statistic


def read_number(text: str) -> Decimal:
    """OP-5, OP-20. Raises NoNumber."""
    text = text.strip(_SPACES).replace("\N{MINUS SIGN}", "-")
    if len(text) > LONGEST_NUMBER:
        kind = UnclearNumber if _NUMBER.fullmatch(text) else NoNumber
        raise kind(f"longer than a number's {LONGEST_NUMBER} characters")
    is_number = _NUMBER.fullmatch(text)
    if ("," in text or not is_number) and _GROUPED.fullmatch(text):
        raise UnclearNumber("ambiguous: write a decimal point, and no separator for thousands")
    if not is_number:
        raise NoNumber("no number")
    digits, _, exponent = text.replace(",", ".").lower().partition("e")
    if not (number := Decimal(digits)):
        return Decimal(0)
    if abs(number.adjusted() + int(exponent or 0)) > LARGEST_EXPONENT:
        raise UnclearNumber(f"outside the range of 1e-{LARGEST_EXPONENT} to 1e{LARGEST_EXPONENT}")
    return Decimal(f"{digits}e{exponent}") if exponent else number


def write_number(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def split(topic_filter: str) -> tuple[list[str], list[str]]:
    """The operations in the order in which they run, and the levels of the matching part."""
    block, _, matching = topic_filter.partition("/")
    if not matching:
        raise BadFilter("the operations are followed by / and the topics to work on")
    levels = matching.split("/")
    before_wildcard = topic_filter.removesuffix("/" + ALL_LEVELS)
    if ALL_LEVELS in before_wildcard:
        raise BadFilter(f"a filter has {ALL_LEVELS} only as its whole last level")
    for level in levels:
        if ";" in level and {"", ONE_LEVEL} & set(level.split(";")):
            raise BadFilter(f"a list of levels has no empty member and no {ONE_LEVEL}")
    return block.split("$")[:0:-1], levels


def read_operation(piece: str) -> Operation:
    name, semicolon, argument = piece.partition(";")
    if name not in NAMES:
        raise BadFilter(f"there is no operator ${name[:40]}")
    if name in COMPARISONS:
        try:
            return Comparison(name, read_number(argument))
        except NoNumber as error:
            why = f"${name} needs a number, as in ${name};20.5, and {argument[:40]!r} is {error}"
            raise BadFilter(why) from None
    if name == FIELD:
        if "" in (keys := argument.split(".")):
            raise BadFilter(f"${name} needs keys joined by points, as in ${name};air.celsius")
        return Field(tuple(map(unquote, keys)))
    if name == CONTAINS:
        if not argument:
            raise BadFilter(f"${name} needs a text, as in ${name};alarm")
        return Contains(argument)
    if name == EXTRACT:
        if not EXTRACTOR_NAME.fullmatch(argument):
            raise BadFilter(f"${name} needs the name of an extractor, as in ${name};cars")
        return Extraction(argument)
    if name.startswith(WINDOW):
        found = _WINDOW.fullmatch(argument)
        days, hours, minutes = map(int, found.groups()) if found else (0, 0, 0)
        if not (seconds := 60 * (60 * (24 * days + hours) + minutes)):
            raise BadFilter(f"${name} needs days:hours:minutes above 0, as in ${name};00:01:30")
        return Statistic(_SPANS[name][1], WINDOW, seconds)
    if semicolon:
        raise BadFilter(f"${name} takes no argument")
    if name == NUMERIC:
        return Numeric()
    if name in EXTRACTORS:
        return Extraction(name)
    span, statistic = _SPANS[name]
    return Statistic(statistic, span)
