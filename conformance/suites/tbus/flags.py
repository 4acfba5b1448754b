"""The flags of tbus-conform and tbus-fuzz that are about TBus. It is quick to import."""

from collections.abc import Callable
from typing import Annotated, Literal

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.conformance.engine.command_line import flag
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.tbus.urls import parse_url

UrlParser = Callable[[str], tuple[Address, bool]]  # also says whether the address asks for TLS
ADDRESS_HELP = "host:port, host, [::1]:5035, tbuss://host:port for TLS, or tbus+unix:///path"
ProfileOption = Annotated[
    Literal["full", "core"],
    flag("--profile", "core is for a broker without a mesh (default full).", "full|core"),
]
MayStoreOption = Annotated[
    bool,
    flag("--may-store", "Store a few items on another machine's broker that may have no room."),
]


def read_address(
    address: str | None, spawn: str | None, other_ways: str = "", parse: UrlParser = parse_url
) -> Address | None:
    if (address is None) == (spawn is None):
        raise CannotDo("give either the broker's ADDRESS or --spawn 'CMD {port}'" + other_ways)
    if spawn is not None and "{port}" not in spawn:
        raise CannotDo("the --spawn command must contain {port}, where the broker's port goes")
    try:
        return None if address is None else parse(address)[0]
    except ValueError as error:
        raise CannotDo(str(error)) from None


def read_tls(address: str | None, files: Tls, parse: UrlParser = parse_url) -> Tls | None:
    """`files`, if they or an address that `read_address` has accepted ask for TLS."""
    if not (files.flags or (address is not None and parse(address)[1])):
        return None
    if address is not None and parse(address)[0].is_unix:
        raise CannotDo(f"a Unix socket has no TLS, so {files.flags[0]} cannot go with it")
    try:
        _ = files.context
    except ValueError as error:
        raise CannotDo(str(error)) from None
    return files
