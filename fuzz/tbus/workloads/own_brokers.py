"""Brokers that a workload starts with more flags, which the --spawn command may not support."""

import contextlib
from collections.abc import AsyncIterator

from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.transport.spawn import DidNotStart, Launcher, SpawnedServer
from tbus.conformance.transport.trace import EventKind

from ...engine.outcome import Violation
from .workload import Workload


@contextlib.asynccontextmanager
async def own_launcher(work: Workload) -> AsyncIterator[Launcher]:
    if work.target.launcher is None:
        raise Skip("it needs --spawn")
    launcher = Launcher(work.target.launcher.template, work.target.launcher.start_seconds)
    try:
        yield launcher
    except Violation as violation:
        for broker in launcher.servers:
            await broker.ended(within=0.3)
            if broker.ending:
                raise _exit_of(work, broker, violation) from None
        raise
    finally:
        work.close()
        await launcher.stop()


def _exit_of(work: Workload, broker: SpawnedServer, violation: Violation) -> Exception:
    events = work.session.trace.events
    if not any(
        e.what is EventKind.RECEIVED and e.connection.subject == broker.address for e in events
    ):
        return Skip(f"with {' '.join(broker.flags[:1])}, the --spawn command {broker.ending}")
    last_output = broker.stderr.strip().rpartition("\n")[2][:200]
    breach = Breach("the broker keeps serving", f"it {broker.ending} ({last_output})")
    return Violation(violation.rule, "exit", breach)


async def start(launcher: Launcher, *flags: str) -> SpawnedServer:
    broker = launcher.start(*flags)
    try:
        await broker.listening(launcher.start_seconds)
    except DidNotStart as error:
        raise Skip(f"with {' '.join(flags[:1])}, the --spawn command {error}") from None
    return broker
