"""The suite for nodes."""

from tbus.conformance.engine.client_run import ClientRun
from tbus.conformance.engine.suite import ClientSuite

from .harness.rig import Rig
from .node import CASES
from .registry import DIRECT, Feature

NODE_SUITE = ClientSuite(
    specification=DIRECT,
    role=Rig.role,
    cases=CASES,
    examine=ClientRun.examine,
    handshake=Feature.HELLO,
    new_harness=Rig,
)
