"""What a run on an MQTT broker adds to the engine's, and the suite as one value."""

import contextlib
from collections.abc import AsyncIterator

from tbus.common.text import quote
from tbus.conformance.engine.case import Case
from tbus.conformance.engine.outcome import Result
from tbus.conformance.engine.server_run import ServerRun
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.suite import ServerSuite

from . import probes
from .cases import CASES
from .harness.broker import Broker
from .harness.target import MqttTarget
from .registry import Feature
from .specification import MQTT


class MqttRun(ServerRun):
    target: MqttTarget

    async def connect(self) -> None:
        await probes.preflight(self.target, 0 if self.target.launcher else self.settings.wait)

    async def probe(self) -> None:
        await probes.measure_round_trip(self.target)
        self.target.why_no_messages = await probes.why_no_messages(self.target)

    async def execute(self) -> dict[Case, Result]:
        found = await super().execute()
        target = self.target
        if target.why_no_messages in {it.reason for it in found.values() if it.reason}:
            self.unfinished = self.unfinished or target.why_no_messages
        stored = {"sessions": target.session_ids, "retained messages": target.retained_topics}
        for what, names in stored.items():
            if names and not target.launcher:
                listed = ", ".join(quote(name, 200) for name in sorted(names))
                self.notes.append(
                    f"The broker may still have these {what} of the suite's: {listed}."
                )
        return found


@contextlib.asynccontextmanager
async def _open_target(settings: Settings) -> AsyncIterator[MqttTarget]:
    """At the end, remove what interrupted cases have left."""
    async with MqttTarget.open(settings) as target:
        try:
            yield target
        finally:
            if (target.session_ids or target.retained_topics) and not target.is_stopped:
                with contextlib.closing(Broker(target)) as cleaner:
                    await cleaner.settle()  # their wills come first
                    await cleaner.remove_stored()


SUITE = ServerSuite(
    specification=MQTT,
    role="broker",
    cases=CASES,
    examine=MqttRun.examine,
    handshake=Feature.CONNECT,
    preparation=Feature.DELIVERY,
    open_target=_open_target,
    new_harness=lambda target, case, careful: Broker(target, careful=careful),
    is_alive=probes.is_alive,
    new_pinger=probes.MqttPinger,
    survival_rule="MQTT-4.8.0-1",
    service_rule="MQTT-3.1.4-4",
    full_reply="CONNACK 3, or a close without a CONNACK",
)
