"""What the user asked for. A suite with flags of its own adds them in a subclass."""

import shlex
from dataclasses import dataclass, field

from tbus.common.address import Address

from ..transport.credentials import Credentials, conceal_text
from ..transport.tls import Tls
from .case import Case
from .pace import DEPTH_SECONDS


@dataclass(frozen=True, kw_only=True)
class Selection:
    selected: list[Case] = field(default_factory=list)
    if_offered: list[Case] = field(default_factory=list)  # run if the server has their extension
    skipped: set[Case] = field(default_factory=set)
    after: list[Case] = field(default_factory=list)  # run first, and not judged
    selection_flags: tuple[str, ...] = ()  # that select the same again


@dataclass(frozen=True, kw_only=True)
class Settings(Selection):
    program: str  # how the user calls this command
    address: Address | None = None
    tls: Tls | None = None
    credentials: Credentials = field(default_factory=Credentials)
    spawn: str | None = None
    client: str | None = None
    known_failures: dict[str, list[Case]] = field(default_factory=dict)
    disruptive: bool = False
    client_limit: int | None = None
    strict: bool = False
    published_only: bool = False
    require_all: bool = False
    wait: float = 0
    jobs: int | None = None
    timeout: float = 3
    depth_seconds: float = DEPTH_SECONDS
    tries_fresh_servers: bool = True
    keep_exchanges: bool = False

    @property
    def url(self) -> str:
        return str(self.address)

    def own_flags(self) -> list[str]:
        """The flags that stand for a subclass's fields."""
        return []

    def command(self, *more: str) -> str:
        """The command line for the same server or client, with other cases."""
        words = [*shlex.split(self.program), *self._subject()]
        words += [*(self.tls.flags if self.tls else []), *self.credentials.flags]
        if self.disruptive and not self.spawn:
            words.append("--disruptive")
        words += self.own_flags()
        if self.client_limit:
            words += ["--client-limit", str(self.client_limit)]
        if self.timeout != type(self).timeout:  # the class holds the default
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
