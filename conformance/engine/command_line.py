"""What the commands that test a program share. It is quick to import."""

import asyncio
import gc
import math
import shlex
import shutil
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from typer import Option

from tbus.common.address import Address
from tbus.common.errors import CannotDo

from ..transport.credentials import PLAIN_FLAG, TOKEN_VARIABLE, Credentials
from ..transport.tls import Tls
from .signals import ENDING_SIGNALS, INTERRUPTED, unblock_signals

try:
    from uvloop import new_event_loop as _new_loop
except ImportError:  # it needs CPython
    from asyncio import new_event_loop as _new_loop  # type: ignore[assignment]

T = TypeVar("T")

_ALLOCATIONS_A_COLLECTION = 50_000
TLS_FLAGS = "--cafile", "--certfile", "--keyfile"
UrlParser = Callable[[str], tuple[Address, bool]]  # also says whether the address asks for TLS


class Takes(NamedTuple):
    """The flags that a protocol takes, beyond those that every protocol does."""

    for_any: tuple[str, ...] = ()
    for_servers: tuple[str, ...] = ()  # not with --client

    @property
    def flags(self) -> tuple[str, ...]:
        return self.for_any + self.for_servers


def program_name(subcommand: str) -> str:
    """How the user can call this command again, in the words of a shell."""
    called = Path(sys.argv[0]).name
    name, *rest = ("tbus", subcommand) if called == "tbus" else (f"tbus-{subcommand}",)
    return shlex.join([name if shutil.which(name) or called != name else sys.argv[0], *rest])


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


def read_address(
    address: str | None,
    spawn: str | None,
    parse: UrlParser,
    other_ways: str = "",
    role: str = "broker",
) -> Address | None:
    if (address is None) == (spawn is None):
        raise CannotDo(f"give either the {role}'s ADDRESS or --spawn 'CMD {{port}}'{other_ways}")
    if spawn is not None and "{port}" not in spawn:
        raise CannotDo(f"the --spawn command must contain {{port}}, where the {role}'s port goes")
    try:
        return None if address is None else parse(address)[0]
    except ValueError as error:
        raise CannotDo(str(error)) from None


def read_tls(address: str | None, files: Tls, parse: UrlParser) -> Tls | None:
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


def read_credentials(
    token_file: Path | None, restricted_file: Path | None = None, *, allows_plain: bool
) -> Credentials:
    try:
        return Credentials.read(token_file, restricted_file, allows_plain=allows_plain)
    except ValueError as error:
        raise CannotDo(str(error)) from None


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


def run_interruptibly(job: Coroutine[Any, Any, T]) -> T:
    """Run `job`; Ctrl-C and the like cancel it once, and let it clean up."""

    async def guarded() -> T:
        task, loop = asyncio.ensure_future(job), asyncio.get_running_loop()
        for number in ENDING_SIGNALS:
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        unblock_signals()  # before the job starts a program, which would inherit the mask
        return await task

    # A run makes millions of short-lived packets, and next to no reference cycles.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            return runner.run(guarded())
    except asyncio.CancelledError:
        raise CannotDo(INTERRUPTED) from None
