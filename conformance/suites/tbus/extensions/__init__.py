"""The extensions' cases, in a folder each, and the question which of them a broker has."""

import asyncio
import contextlib
import importlib
import json
import pkgutil
import time
from collections.abc import AsyncIterator
from functools import cache

from tbus.codec import wire
from tbus.conformance.engine.case import Case
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC, names

from ..harness.bus import Bus
from ..harness.target import TBusTarget
from ..harness.traffic import REQUEST, Verbatim
from ..registry import REGISTRY


@cache
def extension_cases() -> tuple[Case, ...]:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return REGISTRY.cases(lambda rule: rule.extension in names())


@contextlib.asynccontextmanager
async def asking_capabilities(target: TBusTarget) -> AsyncIterator[None]:
    """Fills `target.capabilities`. A plain broker never answers, so this waits during the block."""
    bus, client = Bus(target), None
    try:
        with contextlib.suppress(Breach, ServerFull, Skip):
            if target.answers_connect:
                client = await bus.client("inquirer")
                client.link.may_be_closed = True
                await client.publish(Verbatim(CAPABILITIES_TOPIC), b"", kind=REQUEST)
        earliest_end = time.monotonic() + target.slack

        async def listen() -> None:
            while client and not client.link.closed:
                if answers := client.unread(wire.Publish, response=True):
                    target.capabilities = _read(answers[0].payload)
                    break
                # It must not take one of a few client slots for long.
                if target.client_limit and time.monotonic() > earliest_end:
                    break
                await asyncio.sleep(0.01)
            bus.close()

        listening = asyncio.create_task(listen())
        try:
            if target.client_limit:
                await listening
            yield
            await asyncio.wait([listening], timeout=max(0.02, earliest_end - time.monotonic()))
        finally:
            listening.cancel()
    finally:
        bus.close()


def _read(payload: bytes) -> dict[str, dict[str, object]]:
    """An answer that is no list of capabilities counts as an empty one."""
    try:
        return {name: dict(facts) for name, facts in json.loads(payload)["extensions"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
