"""From the command line to Direct's suites and their settings."""

from dataclasses import dataclass
from typing import Any

from tbus.common.address import Address, parse
from tbus.conformance.engine.command_line import read_address
from tbus.conformance.engine.front import Front
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.suite import Suite
from tbus.spec.protocols.direct.constants import DEFAULT_PORT, URL_SCHEME

from .directory_suite import DIRECTORY_SUITE
from .node_suite import NODE_SUITE
from .registry import DIRECT


@dataclass(frozen=True, kw_only=True)
class DirectSettings(Settings):
    def own_flags(self) -> list[str]:
        return ["--protocol", "direct"]


class DirectFront(Front):
    specification = DIRECT
    server_role = DIRECTORY_SUITE.role

    def suite(self, role: str) -> Suite:
        return DIRECTORY_SUITE if role == self.server_role else NODE_SUITE

    def settings(self, **shared: Any) -> DirectSettings:
        flags, address = self.flags, None
        if flags.client is None:
            other_ways = ", or else --client"
            address = read_address(flags.address, flags.spawn, _parse, other_ways, self.server_role)
        return DirectSettings(address=address, **shared)


def _parse(text: str) -> tuple[Address, bool]:
    return parse(text, f"{URL_SCHEME}://", DEFAULT_PORT), False


FRONT = DirectFront
