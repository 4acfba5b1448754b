"""Where a protocol's suites meet the command line."""

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

from .outcome import Details
from .selection import select
from .settings import Selection, Settings
from .specification import Specification
from .suite import Suite


class Front(ABC):
    """The command makes one from `flags`, which has the value of each of its parameters."""

    specification: Specification
    server_role = "broker"
    details = Details()  # for the report of a run that does not begin

    def __init__(self, flags: SimpleNamespace) -> None:
        self.flags = flags

    @abstractmethod
    def suite(self, role: str) -> Suite:
        """It may take a while to load."""

    def select(self, suite: Suite, **names: Any) -> Selection:
        return select(suite, **names)

    @abstractmethod
    def settings(self, **shared: Any) -> Settings:
        """From its own flags, and the settings that mean the same for every protocol."""

    def other_job(self, settings: Any) -> str | None:
        """What to print, if a flag asks for something else than a run."""
        return None
