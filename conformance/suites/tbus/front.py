"""From the command line to TBus's suites and their settings."""

from types import SimpleNamespace
from typing import Any

from tbus.common.errors import CannotDo
from tbus.conformance.engine.command_line import read_credentials, run_interruptibly
from tbus.conformance.engine.front import Front
from tbus.conformance.engine.settings import Selection
from tbus.conformance.engine.suite import Suite
from tbus.conformance.transport.credentials import Credentials
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.extensions import names, vendors
from tbus.spec.protocols.tbus.flags import read_dialect, read_extensions
from tbus.spec.protocols.tbus.rules import Profile

from .catalog import suite_for
from .flags import read_address, read_tls
from .settings import TBusSettings
from .specification import TBusDetails, specification_for


class TBusFront(Front):
    details = TBusDetails()

    def __init__(self, flags: SimpleNamespace) -> None:
        super().__init__(flags)
        self._extensions = read_extensions(flags.extension)
        self.specification = specification_for(self._extensions)
        if flags.detect_dialect and any((flags.json, flags.junit, flags.html, flags.pcap)):
            raise CannotDo("--detect-dialect runs no case, so it has no report to write")

    def suite(self, role: str) -> Suite:
        return suite_for(role, self._extensions)

    def select(self, suite: Suite, **chosen: Any) -> Selection:
        built_in = [each for each in self._extensions if each in names()]
        if built_in and self.flags.client is not None:
            raise CannotDo("--extension is for checking a broker, and cannot go with --client")
        also = [each.name for each in vendors(self._extensions)]
        return super().select(suite, extensions=built_in, also=also, **chosen)

    def settings(self, **shared: Any) -> TBusSettings:
        flags = self.flags
        address, credentials = None, Credentials()
        if flags.client is None:
            address = read_address(flags.address, flags.spawn, ", or else --client")
            tokens = flags.token_file, flags.restricted_token_file
            credentials = read_credentials(*tokens, allows_plain=flags.allow_plain_token)
        return TBusSettings(
            address=address,
            tls=read_tls(flags.address, Tls(flags.cafile, flags.certfile, flags.keyfile)),
            credentials=credentials,
            dialect=read_dialect(flags.dialect),
            dialect_path=flags.dialect,
            vendors=vendors(self._extensions),
            profile=Profile(flags.profile),
            may_store=flags.may_store,
            depth_seconds=flags.depth_seconds,
            **shared,
        )

    def other_job(self, settings: TBusSettings) -> str | None:
        return run_interruptibly(_detect(settings)) if self.flags.detect_dialect else None


async def _detect(settings: TBusSettings) -> str:
    from .detection import detect_dialect
    from .harness.target import TBusTarget

    async with TBusTarget.open(settings) as target:
        return await detect_dialect(target, 0 if target.launcher else settings.wait)


FRONT = TBusFront
