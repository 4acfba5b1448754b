"""What the user asked for, with the flags that only TBus has."""

from dataclasses import dataclass, field
from pathlib import Path

from tbus.conformance.engine.settings import Settings
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.constants import REPLY_SECONDS
from tbus.spec.protocols.tbus.extensions import Extension
from tbus.spec.protocols.tbus.rules import Profile
from tbus.spec.protocols.tbus.urls import TLS_SCHEME

from .specification import TBUS


@dataclass(frozen=True, kw_only=True)
class TBusSettings(Settings):
    program: str = TBUS.command
    timeout: float = REPLY_SECONDS
    dialect: Dialect = field(default_factory=Dialect)
    dialect_path: Path | None = None
    vendors: tuple[Extension, ...] = ()  # the vendors' extensions that the user has named
    profile: Profile = Profile.FULL
    may_store: bool = False

    @property
    def url(self) -> str:
        return f"{TLS_SCHEME if self.tls else ''}{self.address}"

    def own_flags(self) -> list[str]:
        words = [] if self.profile is Profile.FULL else ["--profile", self.profile]
        words += ["--may-store"] * self.may_store
        words += [word for each in self.vendors for word in ("--extension", each.reference)]
        return words + ["--dialect", str(self.dialect_path)] * bool(self.dialect_path)
