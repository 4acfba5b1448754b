"""The suite for TBus clients."""

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.client_run import ClientRun
from tbus.conformance.engine.outcome import Result
from tbus.conformance.engine.suite import ClientSuite

from .client.cases import CASES
from .client.rig import Rig
from .registry import Feature
from .settings import TBusSettings
from .specification import TBUS, TBusDetails


class _TBusClientRun(ClientRun):
    settings: TBusSettings

    async def execute(self) -> dict[Case, Result]:
        found = await super().execute()
        if any(each.is_breach and each.case.proves is Feature.CONNECT for each in found.values()):
            self.notes.append("If the client speaks another dialect, name it with --dialect FILE.")
        return found

    def details(self, results: list[Result]) -> TBusDetails:
        return TBusDetails(self.settings.dialect)


CLIENT_SUITE = ClientSuite(
    specification=TBUS,
    role="client",
    cases=CASES,
    examine=_TBusClientRun.examine,
    handshake=Feature.CONNECT,
    preparation=Feature.SUBSCRIBE,
    new_harness=Rig,
)
