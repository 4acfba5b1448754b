"""What a run yields: rows that are held to targets, and curves for the plots."""

import operator
from dataclasses import dataclass, field

_COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt, "=": operator.eq}


@dataclass(frozen=True)
class Target:
    comparison: str
    bound: float
    of_ratio: bool = True  # otherwise of our own figure


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        value = self.ratio if self.target.of_ratio else self.ours
        return _COMPARISONS[self.target.comparison](value, self.target.bound)


@dataclass
class Results:
    rows: list[Row] = field(default_factory=list)
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    curves: dict[str, dict[str, list[tuple[int, float]]]] = field(default_factory=dict)
