"""A script is what the fuzzer does to a server, as data that can be shrunk, stored and replayed."""

from dataclasses import dataclass
from typing import Any, TypeVar


@dataclass(frozen=True, kw_only=True)
class BaseScript:
    """A protocol's subclass says what its steps are. Any step can be left out."""

    steps: tuple[Any, ...] = ()
    # Scripts that are played first and not judged. They put a fresh server in the failing state.
    before: tuple[Any, ...] = ()

    @property
    def workloads(self) -> tuple[str, ...]:
        """The names of the steps that repeat something many times, or put the server under load."""
        return ()

    @property
    def is_workload(self) -> bool:
        return bool(self.workloads)


S = TypeVar("S", bound=BaseScript)
