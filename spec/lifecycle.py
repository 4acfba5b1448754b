"""A life cycle as a table of transitions, which code can run and the site can draw."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Transition:
    """In any of `states`, `event` runs `action` and leads to `next_state` (None: no change)."""

    states: tuple[str, ...]
    event: str
    next_state: str | None
    action: str | None
    rule: str
    doc: str


@dataclass(frozen=True)
class Lifecycle:
    """A state machine. `states` and `events` map each name to a line of documentation."""

    name: str
    doc: str
    states: dict[str, str]
    events: dict[str, str]
    transitions: tuple[Transition, ...]

    def __post_init__(self) -> None:
        seen: set[tuple[str, str]] = set()
        for row in self.transitions:
            if row.event not in self.events:
                raise ValueError(f"the {self.name} life cycle has no event {row.event!r}")
            for state in (*row.states, row.next_state):
                if state is not None and state not in self.states:
                    raise ValueError(f"the {self.name} life cycle has no state {state!r}")
            for state in row.states:
                if (state, row.event) in seen:
                    raise ValueError(f"two {self.name} rows take {row.event} in state {state}")
                seen.add((state, row.event))
