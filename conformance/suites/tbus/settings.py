"""What the user asked for."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tbus.codec.wire import REPLY_SECONDS
from tbus.common.address import Address
from tbus.conformance.engine.case import Case
from tbus.conformance.engine.pace import DEPTH_SECONDS
from tbus.conformance.transport.credentials import Credentials, conceal_text
from tbus.conformance.transport.tls import Tls
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.rules import Profile
from tbus.spec.protocols.tbus.urls import TLS_SCHEME


@dataclass(frozen=True, kw_only=True)
class TBusSettings:
    address: Address | None = None
    tls: Tls | None = None
    credentials: Credentials = field(default_factory=Credentials)
    spawn: str | None = None
    client: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    dialect_path: Path | None = None
    selected: list[Case] = field(default_factory=list)
    if_offered: list[Case] = field(default_factory=list)  # run if the broker has their extension
    skipped: set[Case] = field(default_factory=set)
    known_failures: dict[str, list[Case]] = field(default_factory=dict)
    disruptive: bool = False
    profile: Profile = Profile.FULL
    may_store: bool = False
    client_limit: int | None = None
    strict: bool = False
    published_only: bool = False
    require_all: bool = False
    wait: float = 0
    jobs: int | None = None
    timeout: float = REPLY_SECONDS
    depth_seconds: float = DEPTH_SECONDS
    after: list[Case] = field(default_factory=list)  # run first, and not judged
    selection_flags: tuple[str, ...] = ()
    tries_fresh_brokers: bool = True
    keep_exchanges: bool = False
    program: str = "tbus-conform"

    @property
    def url(self) -> str:
        return f"{TLS_SCHEME if self.tls else ''}{self.address}"

    def command(self, *more: str) -> str:
        """The command line for the same broker or client, with other cases."""
        words = [self.program, *self._subject(), *(self.tls.flags if self.tls else [])]
        words += self.credentials.flags
        if self.disruptive and not self.spawn:
            words.append("--disruptive")
        if self.profile is not Profile.FULL:
            words += ["--profile", self.profile]
        words += ["--may-store"] * self.may_store
        if self.dialect_path:
            words += ["--dialect", str(self.dialect_path)]
        if self.client_limit:
            words += ["--client-limit", str(self.client_limit)]
        if self.timeout != REPLY_SECONDS:
            words += ["--timeout", f"{self.timeout:g}"]
        if self.depth_seconds != DEPTH_SECONDS:
            words += ["--depth-seconds", f"{self.depth_seconds:g}"]
        words += ["--strict"] * self.strict + ["--published-only"] * self.published_only
        return conceal_text(shlex.join([*words, *more]))

    def _subject(self) -> list[str]:
        if self.client:
            return ["--client", self.client, *["--wait", f"{self.wait:g}"] * bool(self.wait)]
        return ["--spawn", self.spawn] if self.spawn else [self.url]

    def rerun(self, *cases: Case, after: Case | None = None) -> str:
        earlier = [after] if after else self.after
        return self.command(
            *(word for case in earlier for word in ("--after", case.id)),
            *(word for case in cases for word in ("--only", case.id)),
        )
