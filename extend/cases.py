"""For `cases.py`."""

from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.suites.tbus.client import steps as client_steps
from tbus.conformance.suites.tbus.client.rig import Rig
from tbus.conformance.suites.tbus.harness.bus import Bus
from tbus.conformance.suites.tbus.registry import case

__all__ = ["Breach", "Bus", "Rig", "Skip", "case", "client_steps"]
