"""Puts the checks around everything else that the broker does."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from tbus.codec import wire

from ...core.broker import Broker
from ...errors import CannotStart
from ...shell.extension import Extension, Host
from .dialing import Dialing
from .logins import Logins
from .policy import Policy
from .revoking import NOTICE_SECONDS
from .status import StatusGate
from .traffic import Traffic


class Auth(Extension):
    layer = 90
    goes_by_filters = True

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        if not ((flags["auth_secret"] or flags["auth_key"]) and flags["auth_rights"]):
            needs = "--auth-rights FILE, and --auth-secret FILE or --auth-key FILE"
            raise CannotStart(f"--extension auth needs {needs}")
        for name in ("issuer", "audience"):  # an unset shell variable must not turn a check off
            if flags[f"auth_{name}"] == "":
                raise CannotStart(f"--auth-{name} is empty")
        try:
            self._policy = Policy(flags)
            Dialing(broker, flags)
        except ValueError as error:
            raise CannotStart(str(error)) from None
        self.logins = Logins(broker, self._policy)
        self._traffic = Traffic(broker, self._policy, self.logins)
        self._gate = StatusGate(self.context, self._policy)
        self._update_clock: Callable[[], None] = lambda: None
        self._warn_of_version_1()

    def needs_payload(self, packet: wire.Publish) -> bool:
        return False

    def capabilities(self) -> dict[str, Any]:
        listed = (name for key in self._policy.verifier.keys for name in key.algorithms)
        return {"algorithms": list(dict.fromkeys(listed))}

    def reload(self) -> None:
        try:
            self._policy.reload()
        except ValueError as error:
            raise CannotStart(str(error)) from None
        self._warn_of_version_1()
        self._traffic.recheck()

    def _warn_of_version_1(self) -> None:
        if self._policy.rights.version == 1:
            why = "list each identity's `ids`, `groups` and `answer`, and write `version = 2`"
            self.context.log.warn("rights inferred from a version 1 file", why=why)

    def admits_to_status(self, headers: Mapping[str, str]) -> bool:
        self._update_clock()  # which stands still in an idle broker, and paces the log
        return self._gate.admits(headers.get("authorization", ""))

    @contextlib.asynccontextmanager
    async def running(self, server: Host) -> AsyncIterator[None]:
        self._update_clock = lambda: server.act(lambda: None)
        following = asyncio.create_task(self._follow_revocations(server))
        try:
            yield
        finally:
            following.cancel()

    async def _follow_revocations(self, server: Host) -> None:
        while True:
            await asyncio.sleep(NOTICE_SECONDS / 2)
            if self._policy.read_revocations():
                server.act(self._apply_revocations)

    def _apply_revocations(self) -> None:
        self.context.log.info("revocations read", total=len(self._policy.rights.revoked))
        self._traffic.recheck()


EXTENSION = Auth
