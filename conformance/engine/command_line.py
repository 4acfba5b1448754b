"""What the commands that test a program share. Importing it renders nothing."""

import asyncio
import gc
import math
import shutil
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from typer import Option

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.spec.protocols.tbus.urls import parse_url

from ..start import ENDING_SIGNALS, INTERRUPTED
from ..transport.credentials import PLAIN_FLAG, TOKEN_VARIABLE, Credentials
from ..transport.tls import Tls

try:
    from uvloop import new_event_loop as _new_loop
except ImportError:  # it needs CPython
    from asyncio import new_event_loop as _new_loop  # type: ignore[assignment]

T = TypeVar("T")

_ALLOCATIONS_A_COLLECTION = 50_000
ADDRESS_HELP = "host:port, host, [::1]:5035, tbus://host:port, or tbuss://host:port for TLS"


def program_name(name: str) -> str:
    """How the user can call this command again."""
    return name if shutil.which(name) or Path(sys.argv[0]).name != name else sys.argv[0]


def flag(name: str, help_: str, metavar: str | None = None) -> Any:
    return Option(name, help=help_, metavar=metavar, show_default=False)


CafileOption = Annotated[
    Path | None, flag("--cafile", "Use TLS, and trust these authorities, not the system's.", "FILE")
]
CertfileOption = Annotated[
    Path | None, flag("--certfile", "Use TLS, and show this client certificate.", "FILE")
]
KeyfileOption = Annotated[Path | None, flag("--keyfile", "The key of --certfile.", "FILE")]
TokenFileOption = Annotated[
    Path | None,
    flag("--token-file", f"Connect with the token in it, or else in {TOKEN_VARIABLE}.", "FILE"),
]
AllowPlainTokenOption = Annotated[
    bool, flag(PLAIN_FLAG, "Send the token to another machine even without TLS.")
]
ProfileOption = Annotated[
    Literal["full", "core"],
    flag("--profile", "core is for a broker without a mesh (default full).", "full|core"),
]
MayStoreOption = Annotated[
    bool,
    flag("--may-store", "Store a few items on another machine's broker that may have no room."),
]


def read_credentials(
    token_file: Path | None, restricted_file: Path | None = None, *, allows_plain: bool
) -> Credentials:
    try:
        return Credentials.read(token_file, restricted_file, allows_plain=allows_plain)
    except ValueError as error:
        raise CannotDo(str(error)) from None


def read_address(address: str | None, spawn: str | None, other_ways: str = "") -> Address | None:
    if (address is None) == (spawn is None):
        raise CannotDo("give either the broker's ADDRESS or --spawn 'CMD {port}'" + other_ways)
    if spawn is not None and "{port}" not in spawn:
        raise CannotDo("the --spawn command must contain {port}, where the broker's port goes")
    try:
        return None if address is None else parse_url(address)[0]
    except ValueError as error:
        raise CannotDo(str(error)) from None


def read_tls(address: str | None, files: Tls) -> Tls | None:
    """`files`, if they or an address that `read_address` has accepted ask for TLS."""
    if not (files.flags or (address is not None and parse_url(address)[1])):
        return None
    try:
        _ = files.context
    except ValueError as error:
        raise CannotDo(str(error)) from None
    return files


def check_above_zero(values: dict[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise CannotDo(f"{name} must be a number above 0, not {value:g}")


def check_writable(path: Path) -> None:
    """Before the run, so that its results are not lost after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = path.exists()
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise CannotDo(f"cannot write {path}: {error.strerror}") from None


def let_signals_in() -> None:
    """One that came while the program was starting takes effect now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)


def run_interruptibly(job: Coroutine[Any, Any, T]) -> T:
    """Run `job`; Ctrl-C and the like cancel it once, and let it clean up."""

    async def guarded() -> T:
        task, loop = asyncio.ensure_future(job), asyncio.get_running_loop()
        for number in ENDING_SIGNALS:
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        let_signals_in()  # before the job starts a program, which would inherit the mask
        return await task

    # A run makes millions of short-lived packets, and next to no reference cycles.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            return runner.run(guarded())
    except asyncio.CancelledError:
        raise CannotDo(INTERRUPTED) from None
