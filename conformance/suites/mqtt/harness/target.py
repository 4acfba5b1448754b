"""The broker under test, and what the run has left on it."""

from dataclasses import dataclass, field

from tbus.conformance.engine.target import Target

from ..settings import Access


@dataclass(kw_only=True)
class MqttTarget(Target):
    access: Access = field(default_factory=Access)
    # Why no case can pass messages through it, if its access rules seem to forbid that.
    why_no_messages: str = ""
    # What the run may have stored, and has not yet removed.
    retained_topics: set[str] = field(default_factory=set)
    session_ids: set[str] = field(default_factory=set)

    @property
    def is_stopped(self) -> bool:
        """Whether the suite has started it, and it has ended since."""
        return bool(self.launcher and self.launcher.servers[0].ending)
