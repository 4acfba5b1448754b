"""The server under test, and what the run has learned about it."""

import contextlib
import itertools
import math
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Self

from tbus.common.address import Address
from tbus.common.errors import CannotDo

from ..transport.credentials import Credentials
from ..transport.spawn import DidNotStart, Launcher
from ..transport.tls import Tls
from .case import Case
from .pace import DEPTH_SECONDS, Pace
from .settings import Settings

_START_SECONDS = 20


@dataclass(kw_only=True)
class Target:
    address: Address
    tls: Tls | None = None
    credentials: Credentials = field(default_factory=Credentials)
    timeout: float = Settings.timeout
    disruptive: bool = False
    depth_seconds: float = DEPTH_SECONDS
    client_limit: int | None = None
    launcher: Launcher | None = None  # with --spawn

    round_trip: float = 0
    pace: Pace = field(default_factory=Pace)
    answers_connect: bool = False
    broken: set[IntEnum] = field(default_factory=set)  # features whose prerequisite has failed
    open_connections: int = 0

    _run: str = field(default_factory=lambda: secrets.token_hex(4))
    _serial: "itertools.count[int]" = field(default_factory=itertools.count)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        """With --spawn, start the server, and stop it at the end.

        Each field that has the name of a setting, a subclass's too, starts with its value.
        """
        given = {
            it.name: vars(settings)[it.name] for it in fields(cls) if it.name in vars(settings)
        }
        async with contextlib.AsyncExitStack() as stack:
            if settings.spawn:
                launcher = Launcher(settings.spawn, settings.wait or _START_SECONDS)
                stack.push_async_callback(launcher.stop)
                try:
                    given |= {"launcher": launcher, "address": (await launcher.listening()).address}
                except DidNotStart as error:
                    raise CannotDo(f"the --spawn command {error}") from None
            yield cls(**given)

    @property
    def slack(self) -> float:
        """What the network and a busy machine may add to any deadline."""
        return 0.15 + 2 * self.round_trip

    @property
    def has_high_latency(self) -> bool:
        return self.round_trip > 0.05

    @property
    def most_stored(self) -> float:
        """How many items the running cases may keep in the server's store, all together."""
        return math.inf

    def must_run_alone(self, case: Case) -> bool:
        """Whether this server has a weakness by which `case` would make other cases fail."""
        return False

    def new_namespace(self) -> str:
        """A word that no other case, attempt or run uses in the names that it sends."""
        return f"tbc{self._run}{next(self._serial) % 0x10000:04x}"
