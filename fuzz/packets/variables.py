"""The numbers and strings of a packet that is being drawn, and the decisions that rest on them.

A field gets a random value when its turn comes. A later field may need another: a list wants a
small count, and a switch wants the key of the case that was drawn. `require` then changes the
earlier value, provided that every decision made so far still holds.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from tbus.spec.schema.expressions import (
    Binary,
    Expr,
    Literal,
    Path,
    Ref,
    Value,
    evaluate,
    leaves,
    negated,
    substituted,
)

from .solving import Values, solutions

_SMALL_NUMBERS = range(17)
_MOST_TRIED = 400
_MOST_OFFERED = 8


class DeadEnd(Exception):
    """What has been drawn so far cannot be made into a valid packet."""


class Variables:
    def __init__(self, below: Callable[[int], int]) -> None:
        """`below` gives a number from 0 up to a limit, to choose among solutions."""
        self._below = below
        # A field in a list has a value for each item, so each value gets a Ref of its own.
        self._latest: dict[Ref, Expr] = {}
        self._values: dict[Ref, Any] = {}
        self._fits: dict[Ref, Callable[[Any], bool]] = {}
        self._decisions: dict[object, list[Expr]] = defaultdict(list)  # by each value they use
        self._settled: set[Expr] = set()  # what a decision has fixed to one value

    def add(self, path: Path, value: Value, fits: Callable[[Any], bool]) -> Callable[[], Any]:
        """A field's value, which may change to any that `fits`. Call the result for the last."""
        kind = Literal(value).type
        own = Ref((str(len(self._values)),), kind)
        self._latest[Ref(path, kind)], self._values[own], self._fits[own] = own, value, fits
        return lambda: self._values[own]

    def compute(self, path: Path, expr: Expr) -> None:
        self._latest[Ref(path, expr.type)] = self._resolved(expr)

    def forget(self, path: Path) -> None:
        """At the start of a list's item."""
        self._latest = {
            ref: each for ref, each in self._latest.items() if ref.path[: len(path)] != path
        }

    def value(self, expr: Expr) -> Any:
        return evaluate(self._resolved(expr), self._values)

    def require(self, condition: Expr) -> bool:
        """Make it hold from now on, or say that it cannot."""
        condition = self._resolved(condition)
        if not evaluate(condition, self._values):
            if self._settled.issuperset(leaves(condition)):
                return False
            tried = islice(self._changes(condition), _MOST_TRIED)
            allowed = (each for each in tried if self._allows(each, condition))
            if not (changes := list(islice(allowed, _MOST_OFFERED))):
                return False
            self._values.update(changes[self._below(len(changes))])
        for leaf in set(leaves(condition)):
            self._decisions[leaf].append(condition)
        match condition:
            case Binary("==", Ref() as ref, Literal()):
                self._settled.add(ref)
        return True

    def decide(self, condition: Expr, wanted: bool) -> bool:
        """Settle whether it holds: as wanted, if that can be done."""
        if self.require(condition if wanted else negated(condition)):
            return wanted
        self.require(negated(condition) if wanted else condition)
        return not wanted

    def _resolved(self, expr: Expr) -> Expr:
        absent = {leaf: Literal(evaluate(leaf, {})) for leaf in leaves(expr)}
        return substituted(expr, absent | self._latest)

    def _changes(self, condition: Expr) -> Iterator[Values]:
        numbers = (
            leaf
            for leaf in dict.fromkeys(leaves(condition))
            if isinstance(leaf, Ref) and leaf.type == "int"
        )
        # The solver looks at one condition. Small numbers often meet the earlier ones too.
        small = ({number: each} for number in numbers for each in _SMALL_NUMBERS)
        return chain(islice(solutions(condition, True, self._values), _MOST_TRIED // 2), small)

    def _allows(self, change: Values, condition: Expr) -> bool:
        if not all(self._fits[ref](value) for ref, value in change.items()):
            return False
        values = ChainMap(dict(change), self._values)
        affected = (each for ref in change for each in self._decisions[ref])
        return all(evaluate(each, values) for each in chain([condition], affected))
