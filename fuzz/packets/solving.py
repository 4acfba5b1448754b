"""Values of earlier fields that give an expression a wanted result.

It undoes one operator at a time, with the other side kept or set to a simple value. That is enough
for the lengths and conditions that schemas have. It may miss a solution, but gives no wrong one.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tbus.spec.schema.analysis import fields_of
from tbus.spec.schema.expressions import (
    COMPARISONS,
    FALSE,
    LOGIC,
    Binary,
    Expr,
    Literal,
    Ref,
    Unary,
    binary,
    evaluate,
    negated,
)
from tbus.spec.schema.model import Case, Field, Switch

Values = Mapping[Ref, Any]
_MOST_STEPS = 300  # a long sum has more ways to reach a result than could be tried


def solutions(expr: Expr, result: Any, values: Values) -> Iterator[Values]:
    """Changes to `values`. The caller checks that each value fits its field."""
    return _solutions(expr, result, values, iter(range(_MOST_STEPS)))


def _solutions(expr: Expr, result: Any, values: Values, steps: Iterator[int]) -> Iterator[Values]:
    if next(steps, None) is None:
        return
    if evaluate(expr, values) == result:
        yield {}
        return
    for change in _guesses(expr, result, values, steps):
        if evaluate(expr, {**values, **change}) == result:
            yield change


def is_one_of(expr: Expr, choices: tuple[Any, ...]) -> Expr:
    if len(choices) < 2:
        return binary("==", expr, Literal(choices[0])) if choices else FALSE
    half = len(choices) // 2  # a chain of hundreds would be too deep to evaluate
    return binary("or", is_one_of(expr, choices[:half]), is_one_of(expr, choices[half:]))


def is_taken(switch: Switch, case: Case) -> Expr:
    if case.values:
        return is_one_of(switch.on, case.values)
    listed = tuple(value for each in switch.cases for value in each.values)
    return negated(is_one_of(switch.on, listed))


def is_refused(part: Field | Case) -> bool:
    """Whether no valid packet has it, as with Construct's Error."""
    if isinstance(part, Field) and part.check == FALSE:
        return True
    return any(field.when is None and is_refused(field) for field in fields_of(part.type))


def _guesses(expr: Expr, result: Any, values: Values, steps: Iterator[int]) -> Iterator[Values]:
    match expr:
        case Ref():
            yield {expr: result}
        case Unary("-", operand):
            yield from _solutions(operand, -result, values, steps)
        case Unary(op, operand):
            yield from _solutions(
                operand, not result if op == "not" else bool(result), values, steps
            )
        case Binary(op, left, right) if op in LOGIC and result == (op == "or"):
            yield from _solutions(left, result, values, steps)
            yield from _solutions(right, result, values, steps)
        case Binary(op, left, right):
            sides = evaluate(left, values), evaluate(right, values)
            for one, other in dict.fromkeys(_operands(op, result, *sides)):
                is_possible = not isinstance(right, Literal) or other == right.value
                if is_possible and binary(op, Literal(one), Literal(other)) == Literal(result):
                    for first in _solutions(left, one, values, steps):
                        for second in _solutions(right, other, {**values, **first}, steps):
                            yield {**first, **second}


def _operands(op: str, result: Any, left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs that might give the result, where the two sides are now `left` and `right`."""
    if op in LOGIC:
        yield result, result
    elif op == ("==" if result else "!="):
        yield from ((right, right), (left, left))
    elif op in COMPARISONS:
        yield from ((each, right) for each in _near(right))
        yield from ((left, each) for each in _near(left))
    else:
        yield from ((each, right) for each in _inverses(op, result, left, right))
        yield from ((left, each) for each in (left - result, *_inverses(op, result, right, left)))
        if op in ("+", "|", "^"):  # a number that is split over two fields
            for low in (result & (1 << bits) - 1 for bits in range(17)):
                yield from ((result - low, low), (low, result - low))


def _near(value: Any) -> tuple[Any, ...]:
    if isinstance(value, bool):
        return value, not value
    if isinstance(value, int):
        return value, value + 1, value - 1, *(value + (1 << bit) for bit in range(1, 64))
    letter = "x" if isinstance(value, str) else b"x"
    return value, value + letter, value[:-1] + letter


def _inverses(op: str, result: int, unknown: int, known: int) -> tuple[int, ...]:
    """Candidates for x in `x op known == result`. At present, x is `unknown`."""
    match op:
        case "+":
            return (result - known,)
        case "-":
            return (result + known,)
        case "*" if known:
            return (result // known,)
        case "//":
            return (result * known,)
        case "%" if known:
            return result, unknown - unknown % known + result
        case "<<" if 0 <= known <= 64:
            return (result >> known,)
        case ">>" if 0 <= known <= 64:
            return (result << known,)
        case "&":
            return (unknown & ~known | result,)
        case "|" | "^":
            return (result ^ known,)
    return ()
