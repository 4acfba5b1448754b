"""What the command does with its flags when it is given a protocol, or a finding of one."""

from dataclasses import dataclass
from pathlib import Path

from tbus.common.address import parse
from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.engine.command_line import check_writable, run_interruptibly
from tbus.conformance.engine.settings import Settings
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocol import Protocol

from . import jobs
from .adapter import GenericAdapter
from .finding_file import Stored


@dataclass(frozen=True, kw_only=True)
class Request:
    adapter: GenericAdapter
    program: str
    address: str | None
    spawn: str | None
    files: Tls
    disruptive: bool
    wait: float
    timeout: float
    meaningless: list[str]  # the flags that were given, and need more than a schema

    def search(self, protocol: Protocol, seconds: float, seed: int, out: Path) -> Exit:
        settings = self._settings(protocol.title, protocol.port)
        check_writable(out / "report.json")
        return run_interruptibly(
            jobs.run_campaign(self.adapter, protocol, settings, seconds, seed, out)
        )

    def replay(self, path: Path, stored: Stored | None, protocol: Protocol | None) -> Exit:
        if stored is None or (protocol and protocol.title != stored.title):
            raise CannotDo(f"{path} is a finding of another protocol; leave out --protocol")
        settings = self._settings(stored.title, stored.port)
        if stored.is_disruptive and not settings.disruptive:
            raise CannotDo(f"{path} has a large packet, which may disturb others; add --disruptive")
        return run_interruptibly(jobs.replay(self.adapter, settings, stored))

    def _settings(self, title: str, port: int) -> Settings:
        if self.meaningless:
            raise CannotDo(
                f"{self.meaningless[0]} does not apply to {title}, "
                "whose server is searched only for crashes and hangs"
            )
        if (self.address is None) == (self.spawn is None):
            raise CannotDo("give either the server's ADDRESS or --spawn 'CMD {port}'")
        if self.spawn is not None and "{port}" not in self.spawn:
            raise CannotDo("the --spawn command must contain {port}, where the server's port goes")
        scheme = f"{self.adapter.name or 'tcp'}://"
        try:
            return Settings(
                program=self.program,
                address=None if self.address is None else parse(self.address, scheme, port),
                tls=self.files if self.files.flags and self.files.context else None,
                spawn=self.spawn,
                disruptive=self.disruptive or self.spawn is not None,
                wait=self.wait,
                timeout=self.timeout,
            )
        except ValueError as error:
            raise CannotDo(str(error)) from None
