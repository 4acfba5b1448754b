"""The flags of tbus-conform and tbus-fuzz that are about TBus. It is quick to import."""

from typing import Annotated, Literal

from tbus.common.address import Address
from tbus.conformance.engine import command_line
from tbus.conformance.engine.command_line import TLS_FLAGS, Takes, flag
from tbus.conformance.transport.credentials import PLAIN_FLAG
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.urls import parse_url

TAKES = Takes(
    for_any=("--client", "--published-only", "--extension", "--dialect", "--depth-seconds"),
    for_servers=(
        *("--profile", "--may-store", "--detect-dialect"),
        *(*TLS_FLAGS, "--token-file", "--restricted-token-file", PLAIN_FLAG),
    ),
)
ADDRESS_HELP = "host:port, host, [::1]:5035, tbuss://host:port for TLS, or tbus+unix:///path"
ProfileOption = Annotated[
    Literal["full", "core"],
    flag("--profile", "core is for a broker without a mesh (default full).", "full|core"),
]
MayStoreOption = Annotated[
    bool,
    flag("--may-store", "Store a few items on another machine's broker that may have no room."),
]


def read_address(address: str | None, spawn: str | None, other_ways: str = "") -> Address | None:
    return command_line.read_address(address, spawn, parse_url, other_ways)


def read_tls(address: str | None, files: Tls) -> Tls | None:
    return command_line.read_tls(address, files, parse_url)
