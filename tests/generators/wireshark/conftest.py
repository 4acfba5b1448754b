import pytest

from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import DEFAULT
from tests.generators.wireshark.probe import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tbus(DEFAULT), tmp_path)
