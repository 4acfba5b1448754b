import pytest

from tbus.spec.walker import model_for
from tests.dialects import DEFAULT
from tests.generators.scapy.probe import imported


@pytest.fixture
def layers():
    with imported(model_for(DEFAULT)) as module:
        yield module
