"""Finding out which dialect a live broker speaks."""

from tbus.common.errors import CannotDo
from tbus.spec import format_dialect

from ..harness.target import TBusTarget
from ..probes.preflight import preflight
from .findings import CONNECT_PROPERTIES, SEPARATOR
from .survey import survey

__all__ = ["check_dialect", "detect_dialect"]


async def detect_dialect(target: TBusTarget, wait: float) -> str:
    """The text of the broker's dialect file, with a comment on each key that was not observed."""
    await preflight(target, wait)
    findings = await survey(target, thorough=True)
    if not findings.has(CONNECT_PROPERTIES):
        raise CannotDo(
            f"the broker at {target.address} accepts no CONNECT in any dialect: a run without "
            "--detect-dialect shows what it answers"
        )
    return format_dialect(findings.dialect(), findings.notes(disruptive=target.disruptive))


async def check_dialect(target: TBusTarget) -> None:
    """Raise CannotDo if the broker consistently speaks another dialect than the target's."""
    keys = (await survey(target, thorough=False)).differences()
    if set(keys) - {SEPARATOR}:  # which alone cannot be told from a breach of MESH-7
        raise CannotDo(
            f"the broker speaks another dialect (it differs in {', '.join(keys)}): save what "
            "--detect-dialect prints to a file, and pass that with --dialect"
        )
