import pytest

from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import DEFAULT
from tests.generators.scapy.probe import imported


@pytest.fixture
def layers():
    with imported(tbus(DEFAULT)) as module:
        yield module
