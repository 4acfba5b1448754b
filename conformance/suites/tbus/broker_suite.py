"""The suite for TBus brokers."""

import asyncio

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.engine.suite import ServerSuite

from .broker import CASES
from .broker_plan import BrokerPlan
from .broker_run import BrokerRun
from .extensions import extension_cases
from .harness.bus import Bus
from .harness.target import TBusTarget
from .probes import room
from .probes.pinger import TBusPinger
from .probes.preflight import is_alive
from .registry import Feature
from .specification import TBUS


class _CaseBus(Bus):
    def __init__(self, target: TBusTarget, case: Case, careful: bool) -> None:
        # A vendor's extension may build on another's.
        is_vendors = any(each.name == case.rule.extension for each in target.vendors)
        extensions = target.vendor_references if is_vendors else case.extensions
        super().__init__(target, careful=careful, extensions=extensions)

    async def prepare(self, case: Case) -> None:
        target = self.target
        if case.stored and target.reports_room and not await room.has_room(target, case.stored):
            raise Skip(room.FULL)

    async def after_close(self) -> None:
        if self.target.fails_on_neighbour_loss and Feature.NEIGHBOURS in self.used:
            await asyncio.sleep(0.02 + self.target.round_trip)


BROKER_SUITE = ServerSuite(
    specification=TBUS,
    role="broker",
    cases=(*CASES, *extension_cases()),
    examine=BrokerRun.examine,
    plan=BrokerPlan,
    handshake=Feature.CONNECT,
    content=Feature.CONTENT,
    preparation=Feature.SUBSCRIBE,
    all_packets="WIRE-1/every-packet-of-the-run",
    open_target=TBusTarget.open,
    new_harness=_CaseBus,
    is_alive=is_alive,
    new_pinger=TBusPinger,
    survival_rule="WIRE-5",
    service_rule="CONN-1",
    full_reply="CONNACK 131",
)
