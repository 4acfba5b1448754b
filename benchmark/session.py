"""One run of `tbus bench`: its brokers, its progress bar and its verdict."""

import asyncio
import shlex
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import partial
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.conformance.transport.credentials import conceal_text
from tbus.conformance.transport.spawn import DidNotStart, SpawnedServer

from .clients import Broker, Unreachable
from .comparison import TURNS, compare
from .report import REFERENCE, TARGET, Report
from .shapes import SHAPES
from .speaker import BrokerFault
from .tbus_speaker import TBusSpeaker

_T = TypeVar("_T")
_START_SECONDS = 30
_REFERENCE = f"{shlex.quote(sys.executable)} -m tbus.reference_broker --port {{port}}"


async def measure(
    broker_at: Callable[[Address], Broker],
    target: Address | str,
    report: Report,
    shapes: Sequence[str],
    rate: float,
) -> None:
    """Fill in the figures or the fault. A `target` that is text is a command that starts it."""
    async with AsyncExitStack() as stack:
        ours = _spawn(stack, _REFERENCE)
        theirs = None
        if isinstance(target, str):
            theirs = _spawn(stack, target)
            target = await _address_of(theirs, "the --spawn command")
        broker = broker_at(target)
        address = await _address_of(ours, REFERENCE)
        reference = Broker(address, TBusSpeaker(), topic_prefix=broker.topic_prefix)
        brokers = {TARGET: broker, REFERENCE: reference}
        bar = stack.enter_context(_progress_bar())
        task = bar.add_task("connecting", total=len(shapes) * len(brokers) * TURNS)
        try:
            for name in shapes:
                advance = partial(bar.update, task, advance=1, description=name, refresh=True)
                job = partial(compare, brokers, SHAPES[name], report.seconds, rate, advance)
                report.shapes[name] = await _in_thread(job)
        except (BrokerFault, CannotDo) as error:
            # A broker that has been measured on one shape was within reach.
            is_fault = isinstance(
                error, BrokerFault | Unreachable if report.shapes else BrokerFault
            )
            if not is_fault or str(error).startswith(REFERENCE):
                raise CannotDo(conceal_text(str(error))) from None
            report.shapes = {}
            report.fault = conceal_text(f"in the shape '{name}', {error}{await _ending(theirs)}")


def _progress_bar() -> Progress:
    """It is drawn only between turns, so that drawing is never measured."""
    columns = BarColumn(30), TimeElapsedColumn(), "{task.description}"
    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    return Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=is_hidden
    )


async def _ending(server: SpawnedServer | None) -> str:
    try:
        if server:
            await server.ended(within=0.5)
            server.check_running()
    except DidNotStart as ending:
        return f"; its process {ending}"
    return ""


def _spawn(stack: AsyncExitStack, command: str) -> SpawnedServer:
    server = SpawnedServer(command, ())
    stack.push_async_callback(server.stop)
    return server


async def _address_of(server: SpawnedServer, name: str) -> Address:
    try:
        await server.listening(_START_SECONDS)
    except DidNotStart as error:
        raise CannotDo(f"{name} {error}") from None
    return server.address


async def _in_thread(job: Callable[[], _T]) -> _T:
    """The loop stays free to read what the brokers log. An interruption does not wait for `job`."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)
