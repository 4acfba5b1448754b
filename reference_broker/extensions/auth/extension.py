"""Puts the checks around everything else that the broker does."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.broker import Broker
from ...core.extension import Extension
from ...errors import CannotStart
from .dialing import Dialing
from .keys import read_key
from .logins import Logins
from .rights import read_rights
from .status import StatusGate
from .tokens import Verifier
from .traffic import Traffic

if TYPE_CHECKING:
    from ...server import Server


class Auth(Extension):
    layer = 90

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        if not (flags["auth_key"] and flags["auth_rights"]):
            raise CannotStart("--extension auth needs --auth-key FILE and --auth-rights FILE")
        for name in ("issuer", "audience"):  # an unset shell variable must not turn a check off
            if flags[f"auth_{name}"] == "":
                raise CannotStart(f"--auth-{name} is empty")
        token_file = Path(flags["auth_token_file"]) if flags["auth_token_file"] else None
        try:
            key = read_key(Path(flags["auth_key"]))
            identities = read_rights(Path(flags["auth_rights"]))
            Dialing(broker, token_file, flags.get("neighbor_ip"), flags["auth_mesh_host"] or ())
        except ValueError as error:
            raise CannotStart(str(error)) from None
        verifier = Verifier(key, flags["auth_issuer"], flags["auth_audience"])
        Traffic(broker, Logins(broker, verifier, identities))
        self._algorithms = key.algorithms
        self._gate = StatusGate(self.context, verifier, identities)
        self._update_clock: Callable[[], None] = lambda: None

    def capabilities(self) -> dict[str, Any]:
        return {"algorithms": list(self._algorithms)}

    def admits_to_status(self, headers: Mapping[str, str]) -> bool:
        self._update_clock()  # which stands still in an idle broker, and paces the log
        return self._gate.admits(headers.get("authorization", ""))

    @contextlib.asynccontextmanager
    async def running(self, server: "Server") -> AsyncIterator[None]:
        self._update_clock = lambda: server.act(lambda: None)
        yield


EXTENSION = Auth
